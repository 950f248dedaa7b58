{# For depthwise convolution on any device. Channels lie along vectors, and nothing is staged: the
   caches hold the rows that neighbouring runs share. A GPU's items stand in lines, each with one
   vector of channels; a CPU's one item goes along memory. #}
{% import "tiles.cl" as tiles with context %}
{% set vector, across, down = epilogue.c_type, tiles.across, tiles.down %}
{% set summed = product.depthwise.summed %}
{% set count = product.rows if summed else tile.run %}
{% macro zero_totals(count) %}
{# Odd in length, since AMD's compiler makes one vector of 16 floats and copies it at every branch. #}
{{ vector }} totals[{{ count // 2 * 2 + 1 }}];
UNROLL for (int i = 0; i < {{ count }}; i++) totals[i] = 0.0f;
{% endmacro %}
{% macro multiply(statements) %}
{
  #pragma OPENCL FP_CONTRACT ON
  {{ statements }}
}
{% endmacro %}
{{ tiles.locate_tile() }}
{% if summed %}
const int first_run = first_step * {{ tile.depth // tile.run }}, end_run = min(end_step * {{ tile.depth // tile.run }}, {{ runs }});
{% else %}
const int first_run = row_tile * {{ tile.rows // tile.run }}, end_run = min(first_run + {{ tile.rows // tile.run }}, {{ runs }});
{% endif %}
{% if target.kind == "cpu" %}
{% import "item_epilogue.cl" as results with context %}
float sums[{{ tile.rows * tile.columns }}] ALIGNED;
const int rows = min({{ tile.rows }}, {{ product.rows }} - first_row);
const int columns = min({{ tile.columns }}, {{ product.columns }} - first_column);
{% if summed %}
for (int i = 0; i < {{ tile.rows * across }}; i++) (({{ vector }} *)sums)[i] = 0.0f;
{% endif %}
for (int run = first_run; run < end_run; run++) {
  for (int position = 0; position < columns / {{ tile.width }}; position++) {
    const int column = first_column / {{ tile.width }} + position;
    {{ zero_totals(count) }}
    {{ multiply(multiply_run) }}
    {{ vector }} *to = ({{ vector }} *)sums + position{{ " + (run - first_run) * %d" % (tile.run * across) if not summed }};
    UNROLL for (int i = 0; i < {{ count }}; i++) to[i * {{ across }}] {{ "+=" if summed else "=" }} totals[i];
  }
}
{% call results.finish() %}
const int row = first_row + line, start = line * {{ tile.columns }};
{% endcall %}
{% elif summed %}
{{ tiles.begin_staged_epilogue() }}
{{ zero_totals(count) }}
if (has_column && my_line < {{ down }}) {
  _Pragma("unroll 1") for (int run = first_run + my_line; run < end_run; run += {{ down }}) {{ multiply(multiply_run) }}
}
// The lines' totals are added in a fixed order, a few taps at a time.
local {{ vector }} *parts = (local {{ vector }} *)scratch;
{% for taps in range(count) | batch(tile.merged_at_once(target)) %}
UNROLL for (int i = 0; i < {{ taps | length }}; i++) parts[i * {{ group_size }} + item] = totals[{{ taps[0] }} + i];
barrier(CLK_LOCAL_MEM_FENCE);
for (int i = my_line; has_column && my_line < {{ down }} && i < {{ taps | length }}; i += {{ down }}) {
  const int row = {{ taps[0] }} + i;
  {{ vector }} total = 0.0f;
  _Pragma("unroll 8") for (int line = 0; line < {{ down }}; line++) total += parts[i * {{ group_size }} + line * {{ across }} + my_vector];
  {{ tiles.epilogue_step("total") }}
}
barrier(CLK_LOCAL_MEM_FENCE);
{% endfor %}
{% else %}
{{ tiles.begin_staged_epilogue() }}
if (has_column && my_line < {{ down }}) {
  {% if epilogue.shifts %}
  {{ zero_totals(1) }}
  {{ multiply(multiply_first) }}
  {{ tiles.epilogue_start("totals[0]") }}
  {% endif %}
  _Pragma("unroll 1") for (int run = first_run + my_line; run < end_run; run += {{ down }}) {
    {{ zero_totals(count) }}
    {{ multiply(multiply_run) }}
    UNROLL for (int i = 0; i < {{ count }}; i++) {
      const int row = run * {{ tile.run }} + i;
      {{ tiles.epilogue_step("totals[i]", ragged=false) }}
    }
  }
}
{{ tiles.end_staged_epilogue() }}
{% endif %}
