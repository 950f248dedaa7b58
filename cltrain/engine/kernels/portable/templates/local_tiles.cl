{# For any GPU; local_products.cl has the main loop. Each item runs the epilogue on its own block, a vector
   of columns and a few rows at a time. Moving the other sums up after each keeps every index constant,
   and so the sums in registers. #}
{% import "tiles.cl" as tiles with context %}
{% import "local_products.cl" as products with context %}
{% set block, width, early = tile.block, epilogue.width, epilogue.step.arrays %}
{% set turns = [block.row_run, 4 if target.registers > 128 and early | length <= 2 else 2] | min %}
{# Unrolled, the loads of all rows would move to the front and fill the registers. #}
{% set rolled = '_Pragma("unroll 1") ' if early else "" %}
{% macro each_row() %}
UNROLL for (int turn = 0; turn < {{ turns }}; turn++) {
  const int row = first_row + {{ products.row_of(block, "part") }} + turn;
  {{ caller() }}
}
{% endmacro %}
{{ tiles.locate_tile() }}
{{ products.place_item(block) }}
{{ products.declare("sums", block) }}
{{ products.multiply("sums", block, {a: "first_row", b: "first_column"}, "(local float *)scratch", "first_step", "end_step", ahead=true) }}

{{ rolled }}for (int first = 0; first < {{ block.columns }}; first += {{ width }}) {
  const int my_vector = across, my_line = down, column = (uint)(first_column + {{ products.column_of(block, "first") }}) / {{ width }};
  const bool has_column = {{ "column < %d" % (product.columns // width) if product.columns % tile.columns else "true" }};
  {% macro results(row) %}({{ epilogue.c_type }})({% for j in range(width) %}sums[{{ row }}][{{ j }}]{{ ", " if not loop.last }}{% endfor %}){% endmacro %}
  {{ tiles.declare_sums() }}
  {% if epilogue.shifts %}
  local {{ epilogue.c_type }} *first_line = (local {{ epilogue.c_type }} *)scratch;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (down == 0) first_line[across] = {{ results(0) }};
  barrier(CLK_LOCAL_MEM_FENCE);
  if (has_column) {{ tiles.epilogue_start("first_line[across]") }}
  {% endif %}
  {{ rolled }}for (int part = 0; part < {{ block.rows }}; part += {{ turns }}) {
    {% if early %}
    // Loading for all these rows before the first store waits for memory only once.
    {% for name, c_type in early.items() %}
    {{ c_type }} {{ name }}[{{ turns }}];
    {% endfor %}
    {% call each_row() %}
    {{ epilogue.guard }}
    if (has_column && {{ "row < %d && " % product.rows if product.rows % tile.rows }}({{ epilogue.inside }})) {
      {{ epilogue.step.early }}
    }
    {% endcall %}
    {% endif %}
    {% call each_row() %}
    if (has_column) {
      {% if epilogue.rounds_to %}
      const {{ epilogue.half_type(width) }} product_bits = pack_{{ epilogue.half_type(width) }}({{ results("turn") }});
      {% endif %}
      {{ tiles.epilogue_step("unpack_%s(product_bits)" % epilogue.half_type(width) if epilogue.rounds_to else results("turn")) }}
    }
    {% endcall %}
    UNROLL for (int i = {{ turns }}; i < {{ block.rows }}; i++) UNROLL for (int j = 0; j < {{ width }}; j++) sums[i - {{ turns }}][j] = sums[i][j];
  }
  UNROLL for (int i = 0; i < {{ block.rows }}; i++) UNROLL for (int j = {{ width }}; j < {{ block.columns }}; j++) sums[i][j - {{ width }}] = sums[i][j];
  {{ tiles.end_staged_epilogue(block.across * width, block.down, "down * %d + across" % block.across) }}
}
