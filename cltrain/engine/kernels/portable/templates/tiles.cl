{# The parts that all contraction schedules share. #}

{% macro float_vector(n) %}float{{ n if n > 1 }}{% endmacro %}

{% macro locate_tile() %}
// Neighbouring groups share rows of a, then a stretch of the sum, so that they meet in cache.
const int first_column = group % {{ column_tiles }} * {{ tile.columns }};
const int row_tile = group / {{ column_tiles }} % {{ row_tiles }}, first_row = row_tile * {{ tile.rows }};
const int split = group / {{ column_tiles * row_tiles }} % {{ tile.splits }};
const int batch = {{ "group / %d" % (column_tiles * row_tiles * tile.splits) if product.batch > 1 else 0 }};
const int first_step = split * {{ steps_per_split }}, end_step = min(first_step + {{ steps_per_split }}, {{ steps }});
{% endmacro %}

{# Declares what an operand's load needs, for vector `position` of line `line` of the tile at `step`. #}
{% macro locate_vector(operand, step) %}
{% set first = "first_row" if operand.name == "a" else "first_column" %}
{% if operand.along_depth %}
const int side = {{ first }} + line, k = {{ step }} * {{ operand.vectors_per_line }} + position;
{% else %}
const int side = (uint){{ first }} / {{ operand.width }} + position, k = {{ step }} * {{ operand.depth }} + line;
{% endif %}
{% endmacro %}

{# The group's items take an operand's vectors in turns. #}
{% macro each_vector(operand, items, me="item") %}
UNROLL for (int turn = 0; turn < {{ (operand.vectors + items - 1) // items }}; turn++) {
  {% set panels = operand.vectors_per_line // 8 %}
  {% if panels > 1 and operand.width == 8 and operand.vectors_per_line % 8 == 0 and operand.lines % (items // 8) == 0 %}
  {# An item takes the same few lines in each 128 bytes, since finding a line may take divisions. #}
  const int line = turn / {{ panels }} * {{ items // 8 }} + {{ me }} / 8, position = turn % {{ panels }} * 8 + {{ me }} % 8;
  {% elif items % operand.vectors_per_line == 0 %}
  const int line = turn * {{ items // operand.vectors_per_line }} + {{ me }} / {{ operand.vectors_per_line }}, position = {{ me }} % {{ operand.vectors_per_line }};
  {% else %}
  const int line = (turn * {{ items }} + {{ me }}) / {{ operand.vectors_per_line }}, position = (turn * {{ items }} + {{ me }}) % {{ operand.vectors_per_line }};
  {% endif %}
  {% if operand.vectors % items %}
  if (line >= {{ operand.lines }}) break;
  {% endif %}
  {{ caller() }}
}
{% endmacro %}

{% macro declare_sums() %}
{% for name in epilogue.sums + epilogue.shifts %}
{{ epilogue.c_type }} {{ name }} = 0.0f;
{% endfor %}
{% endmacro %}

{% macro epilogue_start(first_product) %}
{% if epilogue.shifts %}
{
  const {{ epilogue.c_type }} first_product = {{ first_product }};
  {{ epilogue.start }}
}
{% endif %}
{% endmacro %}

{% macro epilogue_step(value, ragged=product.rows % tile.rows) %}
{{ epilogue.guard }}
if ({{ "row < %d && " % product.rows if ragged }}({{ epilogue.inside }})) {
  const {{ epilogue.c_type }} product = {{ value }};
  {{ epilogue.step }}
}
{% endmacro %}

{% macro epilogue_finish() %}
const int tile_number = batch * {{ row_tiles }} + row_tile, tile_rows = min({{ tile.rows }}, {{ product.rows }} - first_row);
{{ epilogue.finish }}
{% endmacro %}

{# On a GPU the tile passes through local memory, so that each item keeps one vector of columns and
   neighbouring items write neighbouring memory. #}
{% set across = tile.columns // epilogue.width %}
{% set down = group_size // across %}
{% macro begin_staged_epilogue() %}
const int my_vector = item % {{ across }}, my_line = item / {{ across }};
const int column = (uint)first_column / {{ epilogue.width }} + my_vector;
const bool has_column = {{ "column < %d" % (product.columns // epilogue.width) if product.columns % tile.columns else "true" }};
{{ declare_sums() }}
{% endmacro %}

{# The items hold `lines` lines of `columns` partial sums, and this one holds vector number `slot` of them. #}
{% macro end_staged_epilogue(columns=tile.columns, lines=down, slot="item") %}
{% if epilogue.sums %}
// Column sums of the tile, added in a fixed order: each item takes one column of one sum.
local float *parts = (local float *)scratch;
{% for names in epilogue.sums | batch(tile.local_bytes(target) // (4 * epilogue.width * group_size)) %}
barrier(CLK_LOCAL_MEM_FENCE);
{% for name in names %}
((local {{ epilogue.c_type }} *)parts)[{{ loop.index0 * group_size }} + {{ slot }}] = {{ name }};
{% endfor %}
barrier(CLK_LOCAL_MEM_FENCE);
for (int task = item; task < {{ names | length * columns }}; task += {{ group_size }}) {
  local float *part = parts + task / {{ columns }} * {{ group_size * epilogue.width }} + task % {{ columns }};
  float total = 0.0f;
  UNROLL for (int line = 0; line < {{ lines }}; line++) total += part[line * {{ columns }}];
  *part = total;
}
barrier(CLK_LOCAL_MEM_FENCE);
{% for name in names %}
{{ name }} = ((local {{ epilogue.c_type }} *)parts)[{{ loop.index0 * group_size }} + my_vector];
{% endfor %}
{% endfor %}
if (has_column && my_line == 0) {
  {{ epilogue_finish() }}
}
{% endif %}
{% endmacro %}
