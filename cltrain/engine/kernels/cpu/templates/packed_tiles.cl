{# One item computes a whole tile: it packs a stretch of each operand into cache, and then multiplies them. #}
{% import "tiles.cl" as tiles with context %}
{% import "registers.cl" as registers with context %}
{% import "item_epilogue.cl" as results with context %}
{% set width, terms = registers.width, tile.word_terms %}
{% set padded_rows = (tile.rows + tile.block_rows - 1) // tile.block_rows * tile.block_rows %}
{% set padded_depth = (tile.depth + tile.turn_terms - 1) // tile.turn_terms * tile.turn_terms %}
{% set words = (tile.depth + width * terms - 1) // (width * terms) * width %}

{# The caller multiplies `count` terms of `packed_a` and `packed_b` into `sums`. It gets a's strides in words. #}
{% macro main_loop(a_along_depth) %}
{% set a_line = words if a_along_depth else (padded_rows + width - 1) // width * width %}
{# An odd number of cache lines per row spreads a column over all cache sets. #}
{% set a_stride = a_line + (16 if a_line % 32 == 0 else 0) %}
{% set strides = (a_stride, 1) if a_along_depth else (1, a_stride) %}
{% set first_k = "step * %d" % tile.depth if tile.depth < product.depth else "0" %}
{{ tiles.locate_tile() }}
float packed_a[{{ ((padded_rows + width - 1) // width * width if a_along_depth else words) * a_stride }}] ALIGNED;
{% if not product.panel %}
float packed_b[{{ words * ((tile.columns + registers.block_columns - 1) // registers.block_columns * registers.block_columns) }}] ALIGNED;
{% endif %}
float sums[{{ padded_rows * tile.columns }}] ALIGNED;
const int rows = min({{ tile.rows }}, {{ product.rows }} - first_row);
const int columns = min({{ tile.columns }}, {{ product.columns }} - first_column);

if (first_step >= end_step) {
  for (int i = 0; i < {{ tile.rows * tile.columns // width }}; i++) (({{ registers.vector }} *)sums)[i] = 0.0f;
}
for (int step = first_step; step < end_step; step++) {
  {% if depth is integer and depth % tile.depth == 0 %}
  const int count = {{ padded_depth }};
  {% else %}
  const int count = {{ registers.round_up("min(%d, %s - step * %d)" % (tile.depth, depth, tile.depth), tile.turn_terms) }};
  {% endif %}
  {% set first_row = "first_row" if row_tiles > 1 else "0" %}
  {% if a.along_depth or terms == 1 %}
  for (int done = 0; done < {{ registers.round_up("rows", tile.block_rows) if a.along_depth else "count" }}; done++) {
    const int line = {{ first_row if a.along_depth else first_k }} + done;
    {{ a.c_type }} *to = ({{ a.c_type }} *)(packed_a + done * {{ a_stride }});
    {% if a.along_depth %}
    {{ registers.copy_line(a, "to", first_k, padded_depth, "(done < %d)" % tile.rows if padded_rows > tile.rows else "true", a_line * terms) }}
    {% else %}
    {{ registers.copy_line(a, "to", first_row, padded_rows, room=a_line) }}
    {% endif %}
  }
  {% else %}
  {% call(side, word) registers.pack(a, first_row, first_k, "count", a_along_depth) -%}
  packed_a + {{ side }} * {{ strides[0] }} + {{ word }} * {{ strides[1] }}
  {%- endcall %}
  {% endif %}
  {{ registers.pack_b("packed_b", first_k, "count", words) if not product.panel }}
  {{ caller(*strides) }}
}

{% call results.finish() %}
const int row = first_row + line, start = line * {{ tile.columns }};
{% endcall %}
{% endmacro %}
