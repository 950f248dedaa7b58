{% set units, across = scan.units, columns // 4 %}
{% set turns, run = -(-tile.rows * units // group_size), -(-depth // tile.splits) %}
{# An item owns the same units of the same samples in every step. #}
{% macro for_own_units() %}
{{ "UNROLL " if turns <= 4 }}for (int turn = 0; turn < {{ turns }}; turn++) {
  const int place = turn * {{ group_size }} + item, row = place / {{ units }}, unit = place % {{ units }};
  const int sample = group * {{ tile.rows }} + row;
  if (row < {{ tile.rows }} && sample < {{ batch }}) {
    {{ caller() }}
  }
}
{% endmacro %}
local float *partial = (local float *)scratch;  // [split][row][column]
local float *left = partial + {{ tile.splits * tile.rows * columns }};  // [k][row]: the multiplied states
float states[{{ turns }}][{{ scan.states }}];
UNROLL for (int i = 0; i < {{ turns * scan.states }}; i++) states[i / {{ scan.states }}][i % {{ scan.states }}] = 0.0f;
for (int i = item; i < {{ depth * tile.rows }}; i += {{ group_size }}) left[i] = 0.0f;
global const float4 *weights = (global const float4 *){{ weights }};
{% if held %}
float4 held[{{ held }}];
UNROLL for (int i = 0; i < {{ held }}; i++) {
  held[i] = weights[min(item / {{ across }} * {{ run }} + i, {{ depth - 1 }}) * {{ across }} + item % {{ across }}];
}
{% endif %}
barrier(CLK_LOCAL_MEM_FENCE);
for (int step = 0; step < {{ steps }}; step++) {
  const int time = {{ "%d - step" % (steps - 1) if scan.reverse else "step" }};
  {% for c_type, _ in given %}
  {{ c_type }} given{{ loop.index0 }}[{{ turns }}];
  {% endfor %}
  {% call for_own_units() %}
  {{ loads }}
  {% for _, text in given %}
  given{{ loop.index0 }}[turn] = {{ text }};
  {% endfor %}
  {% endcall %}
  for (int pass = 0; pass < {{ -(-across * tile.splits // group_size) }}; pass++) {
    const int task = pass * {{ group_size }} + item, split = task / {{ across }}, column = task % {{ across }};
    if (split < {{ tile.splits }}) {
      float4 sums[{{ tile.rows }}];
      UNROLL for (int row = 0; row < {{ tile.rows }}; row++) sums[row] = 0.0f;
      {% for first, end in ((0, held), (held, run)) if first < end %}
      {{ "UNROLL" if end == held else '_Pragma("unroll %d")' % (8 if held else 16) }} for (int i = {{ first }}; i < {{ end }}; i++) {
        const int k = split * {{ run }} + i;
        if ({{ "k < %d" % depth if depth % tile.splits else "true" }}) {
          const float4 right = {{ "held[i]" if end == held else "weights[k * %d + column]" % across }};
          UNROLL for (int row = 0; row < {{ tile.rows }}; row++) {
            sums[row] = fma((float4)(left[k * {{ tile.rows }} + row]), right, sums[row]);
          }
        }
      }
      {% endfor %}
      UNROLL for (int row = 0; row < {{ tile.rows }}; row++) {
        ((local float4 *)partial)[(split * {{ tile.rows }} + row) * {{ across }} + column] = sums[row];
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  {% call for_own_units() %}
  {% for part in range(scan.products) %}
  float product{{ part }} = 0.0f;
  UNROLL for (int split = 0; split < {{ tile.splits }}; split++) {
    product{{ part }} += partial[(split * {{ tile.rows }} + row) * {{ columns }} + {{ part * units }} + unit];
  }
  {% endfor %}
  {% for part in range(scan.states) %}
  const float state{{ part }} = states[turn][{{ part }}];
  {% endfor %}
  {{ cell }}
  {% for value in after %}
  states[turn][{{ loop.index0 }}] = {{ value }};
  {% if loop.index0 < scan.multiplied %}
  left[({{ loop.index0 * units }} + unit) * {{ tile.rows }} + row] = {{ value }};
  {% endif %}
  {% endfor %}
  {% endcall %}
  barrier(CLK_LOCAL_MEM_FENCE);
}
