{# For any matrix unit with a builtin. The group keeps a stretch of both operands in local memory, in 16
   bits and in the order of the unit's fragments, and fetches the next into registers meanwhile. A
   sub-group's blocks of rows lie a slab apart, so that the results leave in slabs of whole rows. #}
{% import "tiles.cl" as tiles with context %}
{% set unit = target.matrix_unit %}
{% set planes = dict(a=tile.planes(target)[0], b=tile.planes(target)[1]) %}
{% set slab_rows = tile.rows // tile.row_blocks %}
{% set across = tile.columns // (tile.column_blocks * unit.columns) %}

{% macro words(values) %}{{ "ushort" if values == 1 else "uint" }}{{ values // 2 if values > 2 }}{% endmacro %}

{% macro place(name, side, k) -%}
{% set at = planes[name] -%}
tile_{{ name }} + (uint)({{ k }}) / {{ at.run }} * {{ at.pitch }} + (uint)({{ k }}) % {{ at.run }} + (uint)({{ side }}) / 8 * {{ at.block }} + (uint)({{ side }}) % 8 * {{ at.run }}
{%- endmacro %}

{# Where the planes run across the lines of global memory, an item takes a vector from each of two
   lines, and so stores whole words. #}
{% set pairs = dict(a=1 + (a.along_depth == (planes.a.run == 1)), b=1 + (b.along_depth == (planes.b.run == 1))) %}
{% macro each_share(operand) %}
{% set pair = pairs[operand.name] %}
{% set shares = operand.vectors // pair %}
UNROLL for (int turn = 0; turn < {{ (shares + group_size - 1) // group_size }}; turn++) {
  const int first_line = (turn * {{ group_size // operand.vectors_per_line }} + item / {{ operand.vectors_per_line }}) * {{ pair }}, position = item % {{ operand.vectors_per_line }};
  {% if shares % group_size %}
  if (first_line >= {{ operand.lines }}) break;
  {% endif %}
  {{ caller(pair) }}
}
{% endmacro %}

{% macro fetch(step) %}
{% for operand in (a, b) %}
{% call(pair) each_share(operand) %}
UNROLL for (int i = 0; i < {{ pair }}; i++) {
  const int line = first_line + i;
  {{ tiles.locate_vector(operand, step) }}
  {{ operand.as_address() }}
  {# Whole words and no branch, or Intel's compiler waits for each load before it starts the next. #}
  next_{{ operand.name }}[turn][i] = *(global const {{ words(operand.width) }} *)(inside ? source : {{ operand.pointer }});
  exists_{{ operand.name }}[turn][i] = inside;
}
{% endcall %}
{% endfor %}
{% endmacro %}

{% macro store(operand) %}
{% set name, at, width = operand.name, planes[operand.name], operand.width %}
{% call(pair) each_share(operand) %}
UNROLL for (int i = 0; i < {{ pair }}; i++) next_{{ name }}[turn][i] &= ({{ words([width, 2] | min) }})-exists_{{ name }}[turn][i];
{% set along = "position * %d" % width %}
local ushort *to = {{ place(name, "first_line", along) if operand.along_depth else place(name, along, "first_line") }};
{% set together = 1 if pair == 2 else [width, at.run if at.run > 1 else 8] | min %}
{% for first in range(0, width, together) %}
{% set picked = ".s" ~ range(first // 2, (first + together - 1) // 2 + 1) | join if width > 2 else "" %}
{% set x, y = "next_%s[turn][0]%s" % (name, picked), "next_%s[turn][1]%s" % (name, picked) %}
{% set value = x if pair == 1 else ("%s >> 16 | (%s & 0xffff0000u)" if first % 2 else "(%s & 0xffffu) | (uint)%s << 16") % (x, y) %}
*(local {{ words(pair * together) }} *)(to + {{ first // at.run * at.pitch if operand.along_depth else first * at.run }}) = {{ value }};
{% endfor %}
{% endcall %}
{% endmacro %}

{# A lane's fragment, at `side` and `k` from that of its sub-group's first block. Both are multiples of 8. #}
{% macro fragment(name, side) -%}
{% set at = planes[name] -%}
{% set start = "mine_%s + (%s) / 8 * %d + k / %d * %d" % (name, side, at.block, at.run, at.pitch) -%}
(uint{{ at.fragment.words }})({% for i in range(at.fragment.words // 4) %}{{ ", " if i }}*(local const uint4 *)({{ start }} + {{ i * (at.pitch if at.run == 8 else 8) }}){% endfor %})
{%- endmacro %}

{% macro locate_fragment(name, first, side) %}
{% set held = planes[name].fragment %}
{% set lanes_across = side // held.sides %}
local const ushort *mine_{{ name }} = {{ place(name, "%s + lane %% %d * %d" % (first, lanes_across, held.sides), "lane / %d * %d %% %d" % (lanes_across, held.terms, unit.depth)) }};
{% endmacro %}
{{ tiles.locate_tile() }}
local ushort *tile_a = (local ushort *)scratch, *tile_b = tile_a + {{ planes.a.size }};
const int lane = item % {{ unit.lanes }}, sub_group = item / {{ unit.lanes }};
const int own_row = sub_group / {{ across }} * {{ unit.rows }}, own_column = sub_group % {{ across }} * {{ tile.column_blocks * unit.columns }};
{{ locate_fragment("a", "own_row", unit.rows) }}
{{ locate_fragment("b", "own_column", unit.columns) }}
float8 sums[{{ tile.row_blocks }}][{{ tile.column_blocks }}];
UNROLL for (int i = 0; i < {{ tile.row_blocks }}; i++) {
  UNROLL for (int j = 0; j < {{ tile.column_blocks }}; j++) sums[i][j] = 0.0f;
}
{% for operand in (a, b) %}
{% set pair = pairs[operand.name] %}
{% set turns = (operand.vectors // pair + group_size - 1) // group_size %}
{{ words(operand.width) }} next_{{ operand.name }}[{{ turns }}][{{ pair }}];
int exists_{{ operand.name }}[{{ turns }}][{{ pair }}];
{# Intel's compiler keeps a variable that some path leaves unset in registers from the launch's start. #}
UNROLL for (int i = 0; i < {{ turns * pair }}; i++) next_{{ operand.name }}[i / {{ pair }}][i % {{ pair }}] = exists_{{ operand.name }}[i / {{ pair }}][i % {{ pair }}] = 0;
{% endfor %}

if (first_step < end_step) {
  {{ fetch("first_step") }}
}
_Pragma("unroll 1") for (int step = first_step; step < end_step; step++) {
  {{ store(a) }}
  {{ store(b) }}
  barrier(CLK_LOCAL_MEM_FENCE);
  if (step + 1 < end_step) {
    {{ fetch("(step + 1)") }}
  }
  UNROLL for (int k = 0; k < {{ tile.depth }}; k += {{ unit.depth }}) {
    uint{{ planes.b.fragment.words }} b[{{ tile.column_blocks }}];
    UNROLL for (int j = 0; j < {{ tile.column_blocks }}; j++) b[j] = {{ fragment("b", "j * %d" % unit.columns) }};
    UNROLL for (int i = 0; i < {{ tile.row_blocks }}; i++) {
      const uint{{ planes.a.fragment.words }} a = {{ fragment("a", "i * %d" % slab_rows) }};
      UNROLL for (int j = 0; j < {{ tile.column_blocks }}; j++) MULTIPLY_{{ dtype }}(a, b[j], sums[i][j]);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

local float *slab = (local float *)scratch;
{% set staged = "((local const %s *)(slab + line * %d))[my_vector]" % (epilogue.c_type, tile.columns) %}
{% set lane_step, sum_step = unit.builtin.row_steps %}
{{ tiles.begin_staged_epilogue() }}
_Pragma("unroll 1") for (int part = 0; part < {{ tile.row_blocks }}; part++) {
  UNROLL for (int j = 0; j < {{ tile.column_blocks }}; j++) {
    local float *to = slab + (own_row + lane / {{ unit.columns }} * {{ lane_step }}) * {{ tile.columns }} + own_column + j * {{ unit.columns }} + lane % {{ unit.columns }};
    {% for i in range(8) %}
    to[{{ i * sum_step * tile.columns }}] = sums[0][j].s{{ i }};
    {% endfor %}
    // Moving the blocks up keeps every index constant, and so the sums in registers.
    UNROLL for (int i = 1; i < {{ tile.row_blocks }}; i++) sums[i - 1][j] = sums[i][j];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (has_column) {
    {% if epilogue.shifts %}
    if (part == 0) {{ tiles.epilogue_start(staged.replace("line", "0")) }}
    {% endif %}
    _Pragma("unroll 1") for (int line = my_line; line < {{ slab_rows }}; line += {{ tiles.down }}) {
      const int row = first_row + part * {{ slab_rows }} + line;
      {{ tiles.epilogue_step(staged) }}
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}
{{ tiles.end_staged_epilogue() }}
