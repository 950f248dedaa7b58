{# For CPU drivers: sweeps a block of vector registers over the packed operands. #}
{% import "packed_tiles.cl" as packed with context %}
{% import "registers.cl" as registers with context %}
{% import "panels.cl" as in_place with context %}
{% call(row_stride, k_stride) packed.main_loop(a.along_depth) %}
{% if product.panel %}
{{ in_place.multiply("sums", "packed_a", row_stride, k_stride, "rows", tile.rows, "step * %d" % tile.depth, "count",
                     "step + 1 < end_step ? (step + 1) * %d : columns / %d * %d" % (tile.depth, product.panel, panels.depth)) }}
{% else %}
{{ registers.multiply("sums", "packed_a", row_stride, k_stride, "packed_b", "rows", packed.words, "count / %d" % tile.word_terms) }}
{% endif %}
{% endcall %}
