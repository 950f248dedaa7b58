{# A work-group's matrix product through local memory, for contractions and attention.
   A stretch of each operand lies in one of two stages, k-major, while the next is fetched into the other.
   An item sums a block of the product: runs of up to 4 rows and columns, spread over the tile so that
   neighbours read neighbouring banks. `block` is a RegisterBlock. #}
{% macro vector(n) %}float{{ n if n > 1 }}{% endmacro %}
{% macro lane(n, number) %}{{ ".s%d" % number if n > 1 }}{% endmacro %}

{# Declares the item's place, `down` and `across`. #}
{% macro place_item(block) %}
{% if block.across >= 8 and block.down >= 4 %}
// Each 4 items form a square and each 32 a patch of 4 by 8, so that they share most of what they read.
const int down = item / {{ 4 * block.across }} * 4 + item / 16 % 2 * 2 + item / 2 % 2;
const int across = item / 32 % {{ block.across // 8 }} * 8 + item / 4 % 4 * 2 + item % 2;
{% else %}
const int down = item / {{ block.across }}, across = item % {{ block.across }};
{% endif %}
{% endmacro %}

{# Where the item's row `i` and column `j` lie in the tile. #}
{% macro row_of(block, i) -%}
({{ i }} / {{ block.row_run }} * {{ block.down * block.row_run }} + down * {{ block.row_run }} + {{ i }} % {{ block.row_run }})
{%- endmacro %}
{% macro column_of(block, j) -%}
({{ j }} / {{ block.column_run }} * {{ block.across * block.column_run }} + across * {{ block.column_run }} + {{ j }} % {{ block.column_run }})
{%- endmacro %}

{% macro each_sum(block) -%}
UNROLL for (int i = 0; i < {{ block.rows }}; i++) UNROLL for (int j = 0; j < {{ block.columns }}; j++)
{%- endmacro %}

{% macro declare(sums, block) %}
float {{ sums }}[{{ block.rows }}][{{ block.columns }}];
{{ each_sum(block) }} {{ sums }}[i][j] = 0.0f;
{% endmacro %}

{# Where term `k` starts. An operand that is transposed on its way in is skewed, to spread over the banks. #}
{% macro start_of(operand, k) -%}
{{ k }} * {{ operand.side }}{{ " + %s / %d * %d" % (k, operand.width, [32 // operand.vectors_per_line, 4] | max) if operand.along_depth }}
{%- endmacro %}

{% macro each_vector(operand, items) %}
UNROLL for (int turn = 0; turn < {{ (operand.vectors + items - 1) // items }}; turn++) {
  {% if items % operand.vectors_per_line %}
  const int line = (turn * {{ items }} + item) / {{ operand.vectors_per_line }}, position = (turn * {{ items }} + item) % {{ operand.vectors_per_line }};
  {% else %}
  const int line = turn * {{ items // operand.vectors_per_line }} + item / {{ operand.vectors_per_line }}, position = item % {{ operand.vectors_per_line }};
  {% endif %}
  {{ "if (line < %d) " % operand.lines if operand.vectors % items }}{
    {{ caller() }}
  }
}
{% endmacro %}

{# 16-bit values stay packed until they are put, so that nothing waits for the load. #}
{% macro fetch(operand, first, step, items) %}
{% call each_vector(operand, items) %}
{% if operand.along_depth %}
const int side = {{ first }} + line, k = {{ step }} * {{ operand.vectors_per_line }} + position;
{% else %}
const int side = (uint){{ first }} / {{ operand.width }} + position, k = {{ step }} * {{ operand.depth }} + line;
{% endif %}
{{ operand.stored_type }} bits;
{{ operand.as_bits() }}
next_{{ operand.name }}[turn] = bits;
{% endcall %}
{% endmacro %}

{% macro put(operand, items) %}
{% call each_vector(operand, items) %}
const {{ vector(operand.width) }} value = {{ "unpack_" ~ operand.stored_type if operand.dtype != "float32" }}(next_{{ operand.name }}[turn]);
{% if operand.along_depth %}
{% for n in range(operand.width) %}
stage_{{ operand.name }}[{{ start_of(operand, "(position * %d)" % operand.width) }} + {{ n * operand.side }} + line] = value{{ lane(operand.width, n) }};
{% endfor %}
{% else %}
((local {{ vector(operand.width) }} *)(stage_{{ operand.name }} + line * {{ operand.side }}))[position] = value;
{% endif %}
{% endcall %}
{% endmacro %}

{% macro read_runs(to, start, count, run, items, me) %}
UNROLL for (int i = 0; i < {{ count }}; i += {{ run }}) {
  const {{ vector(run) }} run = *(local const {{ vector(run) }} *)({{ start }} + i * {{ items }} + {{ me }} * {{ run }});
  {% for n in range(run) %}
  {{ to }}[i + {{ n }}] = run{{ lane(run, n) }};
  {% endfor %}
}
{% endmacro %}

{# Adds the stretches from `first_step` to `end_step` to `sums`, and leaves local memory free.
   `operands` maps a and b to their first row and column. If it lacks a, `held(step, k)` gives a term's
   place in local memory; what was written there needs no barrier. With `ahead`, an item reads each
   term while it multiplies the one before, even across the barrier, which takes more registers. #}
{% macro multiply(sums, block, operands, stages, first_step, end_step, held=None, ahead=False) %}
{% set items = block.down * block.across %}
{% set a, b = operands | first, operands | last %}
{% set a_floats = 0 if held else block.stage_floats(a.side, a.depth) %}
{% set stage_floats = a_floats + block.stage_floats(b.side, b.depth) %}
{% macro fetch_all(step) %}
{% for operand, first in operands.items() %}
{{ fetch(operand, first, step, items) }}
{% endfor %}
{% endmacro %}
{% macro read(slot, step, k) %}
{{ read_runs("a[%s]" % slot, held(step, k) if held else "stage_a + " ~ start_of(a, k), block.rows, block.row_run, block.down, "down") }}
{{ read_runs("b[%s]" % slot, "stage_b + " ~ start_of(b, k), block.columns, block.column_run, block.across, "across") }}
{% endmacro %}
{# Every other row runs backwards, so that successive products always share an operand. #}
{% macro add(slot) %}
{{ each_sum(block) }} {
  const int n = i % 2 ? {{ block.columns - 1 }} - j : j;
  {{ sums }}[i][n] = mad(a[{{ slot }}][i], b[{{ slot }}][n], {{ sums }}[i][n]);
}
{% endmacro %}
{
  local float *stage_a = {{ stages }}, *stage_b = stage_a + {{ a_floats }};
  int to_other = {{ stage_floats }};
  {% for operand in operands %}
  {{ operand.stored_type }} next_{{ operand.name }}[{{ (operand.vectors + items - 1) // items }}];
  {% endfor %}
  float a[2][{{ block.rows }}] = { { 0.0f } }, b[2][{{ block.columns }}] = { { 0.0f } };
  if ({{ first_step }} < {{ end_step }}) {
    {{ fetch_all(first_step) }}
  }
  // Compilers move work towards its use. The barrier keeps the loads early, and the sums have no branch
  // after them to move behind.
  _Pragma("unroll 1") for (int step = {{ first_step }}; step < {{ end_step }}; step++) {
    {% for operand in operands %}
    {{ put(operand, items) }}
    {% endfor %}
    if (step + 1 < {{ end_step }}) {
      {{ fetch_all("(step + 1)") }}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int k = 0; k < {{ b.depth }}; k++) {
      {{ read("k % 2", "step", "k") }}
      {{ add("1 - k % 2" if ahead else "k % 2") }}
    }
    stage_a += to_other, stage_b += to_other, to_other = -to_other;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  {% if ahead %}
  {{ add(1) }}
  {% endif %}
}
{% endmacro %}
