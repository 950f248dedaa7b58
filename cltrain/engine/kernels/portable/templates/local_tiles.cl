{# For any GPU. The group keeps a stretch of both operands in local memory, k-major, and fetches the
   next into registers meanwhile. An item owns runs of up to 4 rows and columns, spread over the tile
   so that neighbours read neighbouring banks. #}
{% import "tiles.cl" as tiles with context %}
{% set items_down = tile.rows // tile.item_rows %}
{% set items_across = tile.columns // tile.item_columns %}
{% set row_run = [tile.item_rows, 4] | min %}
{% set column_run = [tile.item_columns, 4] | min %}
{% macro fetch(step) %}
{% for operand in (a, b) %}
{% call tiles.each_vector(operand, group_size) %}
{{ tiles.locate_vector(operand, step) }}
{{ tiles.float_vector(operand.width) }} value;
{{ operand.as_floats() }}
next_{{ operand.name }}[turn] = value;
{% endcall %}
{% endfor %}
{% endmacro %}
{% macro read_runs(operand, count, run, items, me) %}
float {{ operand.name }}[{{ count }}];
UNROLL for (int i = 0; i < {{ count }}; i += {{ run }}) {
  const {{ tiles.float_vector(run) }} run = *(local const {{ tiles.float_vector(run) }} *)(tile_{{ operand.name }} + k * {{ operand.side + 4 }} + i * {{ items }} + {{ me }} * {{ run }});
  {% for lane in range(run) %}
  {{ operand.name }}[i + {{ lane }}] = run{{ ".s%d" % lane if run > 1 }};
  {% endfor %}
}
{% endmacro %}
{{ tiles.locate_tile() }}
local float *tile_a = (local float *)scratch, *tile_b = tile_a + {{ (tile.depth * (tile.rows + 4) + 3) // 4 * 4 }};
const int down = item / {{ items_across }}, across = item % {{ items_across }};
float sums[{{ tile.item_rows }}][{{ tile.item_columns }}];
UNROLL for (int i = 0; i < {{ tile.item_rows }}; i++) {
  UNROLL for (int j = 0; j < {{ tile.item_columns }}; j++) sums[i][j] = 0.0f;
}
{% for operand in (a, b) %}
{{ tiles.float_vector(operand.width) }} next_{{ operand.name }}[{{ (operand.vectors + group_size - 1) // group_size }}];
{% endfor %}

if (first_step < end_step) {
  {{ fetch("first_step") }}
}
for (int step = first_step; step < end_step; step++) {
  {% for operand in (a, b) %}
  {% call tiles.each_vector(operand, group_size) %}
  {% if operand.along_depth %}
  {% for lane in range(operand.width) %}
  tile_{{ operand.name }}[(position * {{ operand.width }} + {{ lane }}) * {{ operand.side + 4 }} + line] = next_{{ operand.name }}[turn]{{ ".s%d" % lane if operand.width > 1 }};
  {% endfor %}
  {% else %}
  ((local {{ tiles.float_vector(operand.width) }} *)(tile_{{ operand.name }} + line * {{ operand.side + 4 }}))[position] = next_{{ operand.name }}[turn];
  {% endif %}
  {% endcall %}
  {% endfor %}
  barrier(CLK_LOCAL_MEM_FENCE);
  if (step + 1 < end_step) {
    {{ fetch("(step + 1)") }}
  }
  UNROLL for (int k = 0; k < {{ tile.depth }}; k++) {
    {{ read_runs(a, tile.item_rows, row_run, items_down, "down") }}
    {{ read_runs(b, tile.item_columns, column_run, items_across, "across") }}
    UNROLL for (int i = 0; i < {{ tile.item_rows }}; i++) {
      UNROLL for (int j = 0; j < {{ tile.item_columns }}; j++) sums[i][j] = mad(a[i], b[j], sums[i][j]);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

// The tile leaves in slabs, each holding one row of every item.
local float *slab = (local float *)scratch;
{% set staged = "((local const %s *)(slab + line * %d))[my_vector]" % (epilogue.c_type, tile.columns) %}
{{ tiles.begin_staged_epilogue() }}
for (int part = 0; part < {{ tile.item_rows }}; part++) {
  UNROLL for (int j = 0; j < {{ tile.item_columns }}; j++) {
    slab[down * {{ tile.columns }} + j / {{ column_run }} * {{ items_across * column_run }} + across * {{ column_run }} + j % {{ column_run }}] = sums[0][j];
    // Moving the rows up keeps every index constant, and so the sums in registers.
    UNROLL for (int i = 1; i < {{ tile.item_rows }}; i++) sums[i - 1][j] = sums[i][j];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (has_column) {
    {% if epilogue.shifts %}
    if (part == 0) {{ tiles.epilogue_start(staged.replace("line", "0")) }}
    {% endif %}
    for (int line = my_line; line < {{ items_down }}; line += {{ tiles.down }}) {
      const int row = first_row + part / {{ row_run }} * {{ items_down * row_run }} + line * {{ row_run }} + part % {{ row_run }};
      {{ tiles.epilogue_step(staged) }}
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}
{{ tiles.end_staged_epilogue() }}
