{# The parts that the tensor-core schedules share. A stage holds a's tile and then b's, 16-bit,
   each in the direction that it has in global memory; the matrix instructions transpose as needed. #}
{% import "tiles.cl" as tiles with context %}
{% set a_bytes = 2 * tile.depth * tile.rows %}
{% set stage_bytes = 2 * tile.depth * (tile.rows + tile.columns) %}
{% set result_stride = tile.columns + 8 %}

{# With `full_panels`, a tile that is less than 64 deep or wide lies as if it were not. #}
{% macro offset(operand, line, chunk, full_panels=false) -%}
{% set lines = 64 if full_panels and not operand.along_depth else operand.lines -%}
swizzled({{ line }}, {{ chunk }}, {{ lines }}, {{ 8 if full_panels else [operand.line_length // 8, 8] | min }})
{%- endmacro %}

{# Copies an operand's tile for `step` to the byte offset `start`. #}
{% macro copy_tile(operand, step, start, items, me, full_panels=false) %}
{% call tiles.each_vector(operand, items, me) %}
{{ tiles.locate_vector(operand, step) }}
const uint to = {{ start }} + {{ offset(operand, "line", "position / %d" % (8 // operand.width), full_panels) }} + position % {{ 8 // operand.width }} * {{ 2 * operand.width }};
{% if operand.width > 1 %}
{{ operand.as_address() }}
COPY_ASYNC({{ "ca" if operand.width < 8 else "cg" }}, {{ 2 * operand.width }}, base + to, source, inside);
{% else %}
ushort bits;
{{ operand.as_bits() }}
*(local ushort *)(scratch + to) = bits;
{% endif %}
{% endcall %}
{% endmacro %}

{% macro copy_stage(step, stage, items, me) %}
{{ copy_tile(a, step, "%s * %d" % (stage, stage_bytes), items, me) }}
{{ copy_tile(b, step, "%s * %d + %d" % (stage, stage_bytes, a_bytes), items, me) }}
{% endmacro %}

{# `sums` are the four values that a lane holds of the 16x8 block at (line, position). #}
{% macro stage_results(sums, line, position) %}
UNROLL for (int lower = 0; lower < 2; lower++) {
  const float2 pair = (float2)({{ sums }}[2 * lower], {{ sums }}[2 * lower + 1]);
  const int at = ({{ line }} + lane / 4 + 8 * lower) * {{ result_stride }} + {{ position }} + lane % 4 * 2;
  {% if epilogue.rounds_to and tile.slices == 1 %}
  *(local {{ epilogue.half_type(2) }} *)((local ushort *)scratch + at) = pack_{{ epilogue.half_type(2) }}(pair);
  {% else %}
  *(local float2 *)((local float *)scratch + at) = pair;
  {% endif %}
}
{% endmacro %}

{% macro staged(line) -%}
{% if epilogue.rounds_to and tile.slices == 1 -%}
unpack_{{ epilogue.half_type(epilogue.width) }}(((local const {{ epilogue.half_type(epilogue.width) }} *)((local ushort *)scratch + {{ line }} * {{ result_stride }}))[my_vector])
{%- else -%}
{% for slice in range(tile.slices) %}{{ " + " if slice }}((local const {{ epilogue.c_type }} *)((local float *)scratch + ({{ line }} + {{ slice * tile.rows }}) * {{ result_stride }}))[my_vector]{% endfor %}
{%- endif %}
{%- endmacro %}

{% macro epilogue_from_stage() %}
{{ tiles.begin_staged_epilogue() }}
if (has_column) {
  {{ tiles.epilogue_start(staged("0")) }}
  {# The ragged last turn stands apart, so that no branch keeps the others' loads from overlapping. #}
  {% set whole_turns = tile.rows // tiles.down %}
  _Pragma("unroll {{ 4 if whole_turns % 4 == 0 else 5 }}") for (int turn = 0; turn < {{ whole_turns }}; turn++) {
    const int line = turn * {{ tiles.down }} + my_line, row = first_row + line;
    {{ tiles.epilogue_step(staged("line")) }}
  }
  {% if tile.rows % tiles.down %}
  if (my_line < {{ tile.rows % tiles.down }}) {
    const int line = {{ whole_turns * tiles.down }} + my_line, row = first_row + line;
    {{ tiles.epilogue_step(staged("line")) }}
  }
  {% endif %}
}
{{ tiles.end_staged_epilogue() }}
{% endmacro %}
