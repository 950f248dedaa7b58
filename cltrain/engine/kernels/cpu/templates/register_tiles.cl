{# For CPU drivers: sweeps a block of vector registers over the packed operands. #}
{% import "packed_tiles.cl" as packed with context %}
{% import "registers.cl" as registers with context %}
{% call(row_stride, k_stride) packed.main_loop(a.along_depth) %}
{{ registers.multiply("sums", "packed_a", row_stride, k_stride, "packed_b", "rows", packed.words, "count / %d" % tile.word_terms) }}
{% endcall %}
