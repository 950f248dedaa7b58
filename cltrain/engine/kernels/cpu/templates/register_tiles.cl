{# For CPU drivers. One item computes a whole tile: it packs a stretch of each operand into cache,
   then sweeps a block of vector registers over it. #}
{% import "tiles.cl" as tiles with context %}
{% import "registers.cl" as registers with context %}
{% import "item_epilogue.cl" as results with context %}
{# An odd number of cache lines per row spreads a column over all cache sets. #}
{% set a_stride = a.line_length + (16 if a.line_length % 32 == 0 else 0) %}
{# Unrolled, a line's taps and channels are constants, if the line is all that there is. #}
{% set whole_lines = a.line_length >= (product.depth if a.along_depth else product.rows) %}
{{ tiles.locate_tile() }}
float packed_a[{{ a.lines * a_stride }}] ALIGNED;
float packed_b[{{ tile.depth * tile.columns }}] ALIGNED;
float sums[{{ tile.rows * tile.columns }}] ALIGNED;
const int rows = min({{ tile.rows }}, {{ product.rows }} - first_row);
const int columns = min({{ tile.columns }}, {{ product.columns }} - first_column);

if (first_step >= end_step) {
  for (int i = 0; i < {{ tile.rows * tile.columns // registers.width }}; i++) (({{ registers.vector }} *)sums)[i] = 0.0f;
}
for (int step = first_step; step < end_step; step++) {
  for (int line = 0; line < {{ a.lines }}; line++) {
    {{ "UNROLL " if a.vectors_per_line <= (100 if whole_lines else 32) }}for (int position = 0; position < {{ a.vectors_per_line }}; position++) {
      {{ tiles.locate_vector(a, "0" if whole_lines and a.along_depth else "step") }}
      {{ tiles.float_vector(a.width) }} value;
      {{ a.as_floats() }}
      *({{ tiles.float_vector(a.width) }} *)(packed_a + line * {{ a_stride }} + position * {{ a.width }}) = value;
    }
  }
  {{ registers.pack_b("packed_b", "step * %d" % tile.depth, tile.depth) }}
  {% set row_stride, k_stride = (a_stride, 1) if a.along_depth else (1, a_stride) %}
  {{ registers.multiply("sums", "packed_a", row_stride, k_stride, "packed_b", "rows", "columns", tile.depth) }}
}

{% call results.finish() %}
const int row = first_row + line, start = line * {{ tile.columns }};
{% endcall %}
