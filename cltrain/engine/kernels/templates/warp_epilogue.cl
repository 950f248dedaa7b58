{# The epilogue of the warpgroup schedules. Each of the eight warps passes its own rows through its own lines of
   local memory, so that a lane keeps the same columns and neighbouring lanes write neighbouring memory. #}
{% import "tiles.cl" as tiles with context %}
{% set vectors = tile.columns // epilogue.width %}
{% set across = [vectors, 32] | min %}
{% set down, sweeps = 32 // across, (vectors + 31) // 32 %}
{% set element, item_bytes = ("ushort", 2) if epilogue.rounds_to else ("float", 4) %}
{# An odd number of 8 values spreads the lines over all banks. #}
{% set stride = tile.columns // 16 * 16 + 8 %}
{% set lines = 16 if stride * item_bytes <= 256 else 8 %}
{% set all_bytes = 8 * lines * stride * item_bytes %}
{% set turns = (lines + down - 1) // down %}
{% set at_once = turns if turns <= 6 or (turns == 8 and tile.pass_rows * tile.columns <= 16384) else 4 %}
{% set kept = epilogue.sums + epilogue.shifts %}

{% macro staged(start, line) -%}
{% if epilogue.rounds_to -%}
unpack_{{ epilogue.half_type(epilogue.width) }}(((local const {{ epilogue.half_type(epilogue.width) }} *)({{ start }} + {{ line }} * {{ stride }}))[my_vector])
{%- else -%}
((local const {{ epilogue.c_type }} *)({{ start }} + {{ line }} * {{ stride }}))[my_vector]
{%- endif %}
{%- endmacro %}

{# Runs the caller for each vector of columns that a lane keeps, with its sums in scope. #}
{% macro each_sweep() %}
UNROLL for (int sweep = 0; sweep < {{ sweeps }}; sweep++) {
  const int my_vector = sweep * 32 + lane % {{ across }}, column = (uint)first_column / {{ epilogue.width }} + my_vector;
  if (my_line >= {{ down }} || my_vector >= {{ vectors }}{{ " || column >= %d" % (product.columns // epilogue.width) if product.columns % tile.columns }}) break;
  {% for name in kept %}
  {{ epilogue.c_type }} {{ name }} = kept_{{ name }}[sweep];
  {% endfor %}
  {{ caller() }}
  {% for name in kept %}
  kept_{{ name }}[sweep] = {{ name }};
  {% endfor %}
}
{% endmacro %}

{% macro each_turn(first) %}
UNROLL for (int turn = 0; turn < {{ at_once }}; turn++) {
  const int line = (first_turn + turn) * {{ down }} + my_line, row = {{ operands.row_of(first ~ " + 8 * part + line") }};
  {{ epilogue.guard }}
  if ({{ "line < %d && " % lines if lines % (down * at_once) }}{{ "row < %d && " % product.rows if product.rows % tile.pass_rows or tile.pass_rows % 128 }}({{ epilogue.inside }})) {
    {{ caller() }}
  }
}
{% endmacro %}

{% macro begin(offset) %}
local {{ element }} *all_lines = (local {{ element }} *)(scratch + {{ offset }}), *my_lines = all_lines + item / 32 * {{ lines * stride }};
const int my_line = lane / {{ across }};
{% for name in kept %}
{{ epilogue.c_type }} kept_{{ name }}[{{ sweeps }}] = {0.0f};
{% endfor %}
{% endmacro %}

{# With one group on a compute unit, nothing else would hide the epilogue's trips to memory. #}
{% macro prefetch_inputs(first) %}
{% set prefetches = epilogue.prefetches() %}
{% set runs = (tile.columns + 31) // 32 %}
{% if prefetches %}
for (int run = item; run < {{ tile.pass_rows * runs }}; run += 256) {
  const int row = {{ operands.row_of("%s + run / %d" % (first, runs)) }}, column = (uint)(first_column + run % {{ runs }} * 32) / {{ epilogue.width }};
  {{ epilogue.guard }}
  if (row < {{ product.rows }} && column < {{ product.columns // epilogue.width }} && ({{ epilogue.inside }})) {
    {{ prefetches }}
  }
}
{% endif %}
{% endmacro %}

{# `sums` are a lane's share of the pass's 16 rows from `first` on, four values for every 8 columns. #}
{% macro run(sums, first, is_first) %}
UNROLL for (int part = 0; part < {{ 16 // lines }}; part++) {
  WARP_MEETS();
  UNROLL for (int i = 0; i < {{ lines // 8 }}; i++) {
    UNROLL for (int j = 0; j < {{ tile.columns // 8 }}; j++) {
      const float2 pair = (float2)({{ sums }}[4 * j + 2 * (part + i)], {{ sums }}[4 * j + 2 * (part + i) + 1]);
      local {{ element }} *to = my_lines + (lane / 4 + 8 * i) * {{ stride }} + 8 * j + lane % 4 * 2;
      {% if epilogue.rounds_to %}
      *(local {{ epilogue.half_type(2) }} *)to = pack_{{ epilogue.half_type(2) }}(pair);
      {% else %}
      *(local float2 *)to = pair;
      {% endif %}
    }
  }
  WARP_MEETS();
  {% if epilogue.shifts %}
  if ({{ is_first }} && part == 0) {
    MULTIPLIERS_MEET();
    const int shift_row = {{ operands.row_of("0") }};
    {% call each_sweep() %}
    const int first_row = shift_row;
    {{ tiles.epilogue_start(staged("all_lines", "0")) }}
    {% endcall %}
    MULTIPLIERS_MEET();
  }
  {% endif %}
  {% call each_sweep() %}
  _Pragma("unroll 1") for (int first_turn = 0; first_turn < {{ turns }}; first_turn += {{ at_once }}) {
    {% for name, type in epilogue.step.arrays.items() %}
    {{ type }} {{ name }}[{{ at_once }}];
    {% endfor %}
    {% if epilogue.step.arrays %}
    // Several rows' loads are in flight before the first is needed.
    {% call each_turn(first) %}
    {{ epilogue.step.early }}
    {% endcall %}
    {% endif %}
    {% call each_turn(first) %}
    const {{ epilogue.c_type }} product = {{ staged("my_lines", "line") }};
    {{ epilogue.step }}
    {% endcall %}
  }
  {% endcall %}
}
{% endmacro %}

{% macro end() %}
{% if epilogue.sums %}
// Column sums of all passes, added in a fixed order: each item takes one column of one sum.
{% set part_size = 8 * down * tile.columns %}
local float *parts = (local float *)scratch;
{% for names in epilogue.sums | batch(16) %}
MULTIPLIERS_MEET();
{% call each_sweep() %}
{% for name in names %}
((local {{ epilogue.c_type }} *)(parts + {{ loop.index0 * part_size }}))[(item / 32 * {{ down }} + my_line) * {{ vectors }} + my_vector] = {{ name }};
{% endfor %}
{% endcall %}
MULTIPLIERS_MEET();
for (int task = item; task < {{ names | length * tile.columns }}; task += 256) {
  local float *part = parts + task / {{ tile.columns }} * {{ part_size }} + task % {{ tile.columns }};
  float total = 0.0f;
  _Pragma("unroll 16") for (int line = 0; line < {{ 8 * down }}; line++) total += part[line * {{ tile.columns }}];
  *part = total;
}
MULTIPLIERS_MEET();
{% call each_sweep() %}
{% for name in names %}
{{ name }} = ((local {{ epilogue.c_type }} *)(parts + {{ loop.index0 * part_size }}))[my_vector];
{% endfor %}
{% endcall %}
{% endfor %}
if (item < {{ across }}) {
  {% call each_sweep() %}
  {{ tiles.epilogue_finish() }}
  {% endcall %}
}
{% endif %}
{% endmacro %}
