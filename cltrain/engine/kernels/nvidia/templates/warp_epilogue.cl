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
{# One more line holds the tile's first row, from which deviations are measured. #}
{% set all_bytes = (8 * lines + 1) * stride * item_bytes %}
{% set turns = (lines + down - 1) // down %}
{% set at_once = turns if turns <= 6 or (turns == 8 and epilogue.step.arrays | length <= 3) else 4 %}
{# A warp takes its rows of a pass in pieces of `lines`. #}
{% set pieces = tile.blocks * 16 // lines %}
{% set hop = 2 if tile.in_turns else 1 %}
{% set kept = epilogue.sums + epilogue.shifts %}

{# Declares a lane's vector of a line as `name`. #}
{% macro read_line(name, start, line) %}
{% if epilogue.rounds_to %}
{% set packed = epilogue.half_type(epilogue.width) %}
const {{ packed }} {{ name }}_bits = ((local const {{ packed }} *)({{ start }} + {{ line }} * {{ stride }}))[my_vector];
const {{ epilogue.c_type }} {{ name }} = unpack_{{ packed }}({{ name }}_bits);
{% else %}
const {{ epilogue.c_type }} {{ name }} = ((local const {{ epilogue.c_type }} *)({{ start }} + {{ line }} * {{ stride }}))[my_vector];
{% endif %}
{% endmacro %}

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

{% macro first_line_of(piece) -%}
first_line + item / 32 % 4 * 16 + {{ piece }} / {{ 16 // lines }} * 64 + {{ piece }} % {{ 16 // lines }} * 8
{%- endmacro %}

{% macro each_turn() %}
UNROLL for (int turn = 0; turn < {{ at_once }}; turn++) {
  const int line = (first_turn + turn) * {{ down }} + my_line, row = {{ operands.row_of(first_line_of("piece") ~ " + line") }};
  {{ epilogue.guard }}
  if ({{ "line < %d && " % lines if lines % (down * at_once) }}{{ "row < %d && " % product.rows if product.rows % tile.pass_rows or tile.pass_rows % (128 // hop) }}({{ epilogue.inside }})) {
    {{ caller() }}
  }
}
{% endmacro %}

{% macro prepare(mbarrier) %}
{% if epilogue.shifts %}
const uint has_first_row = {{ mbarrier }};
if (item == 0) start_mbarrier(has_first_row, 32);
{% endif %}
{% endmacro %}

{% macro begin(offset) %}
local {{ element }} *all_lines = (local {{ element }} *)(scratch + {{ offset }}), *my_lines = all_lines + item / 32 * {{ lines * stride }};
const int my_line = lane / {{ across }};
{% for name in kept %}
{{ epilogue.c_type }} kept_{{ name }}[{{ sweeps }}] = {0.0f};
{% endfor %}
{% endmacro %}

{# With one group on a compute unit, nothing else would hide the epilogue's trips to memory.
   Pieces are counted from this pass's first, and go on into the warp's next pass. Asking for more than
   one piece ahead is slower. #}
{% macro prefetch_inputs(piece) %}
{% set prefetches = epilogue.prefetches() %}
{% set runs = (tile.columns + 31) // 32 %}
{% if prefetches %}
UNROLL for (int turn = 0; turn < {{ (lines * runs + 31) // 32 }}; turn++) {
  const int later = (uint)({{ piece }}) / {{ pieces }} * {{ hop }};
  const uint run = 32 * turn + lane, line = run / {{ runs }};
  const int row = {{ operands.row_of("later * %d + %s + line" % (tile.pass_rows, first_line_of("(uint)(%s) %% %d" % (piece, pieces)))) }};
  const int column = (first_column + run % {{ runs }} * 32) / {{ epilogue.width }};
  {{ epilogue.guard }}
  if (pass + later < passes && line < {{ lines }} && row < {{ product.rows }} && column < {{ product.columns // epilogue.width }} && ({{ epilogue.inside }})) {
    {{ prefetches }}
  }
}
{% endif %}
{% endmacro %}

{# `sums` are a lane's share of the warp's rows: for each block, four values for every 8 columns. #}
{% macro run() %}
{% set per_line = tile.columns // 8 %}
{% set pair_type = epilogue.half_type(2) if epilogue.rounds_to else "float2" %}
{# Rounded at once, the sums leave half of their registers to the loads. #}
{{ pair_type }} pairs[{{ 2 * tile.blocks * per_line }}];
UNROLL for (int i = 0; i < {{ 2 * tile.blocks * per_line }}; i++) {
  const float *pair = sums[i / {{ 2 * per_line }}] + i % {{ per_line }} * 4 + i / {{ per_line }} % 2 * 2;
  pairs[i] = {{ "pack_" ~ pair_type if epilogue.rounds_to }}((float2)(pair[0], pair[1]));
  {% if epilogue.rounds_to %}
  asm volatile("" : "+r"(pairs[i]));
  {% endif %}
}
{# As a loop it compiles sooner. Only rounded sums are few enough to move up after each piece. #}
{% set rolled = epilogue.rounds_to %}
{% set per_piece = lines // 8 * per_line %}
{{ '_Pragma("unroll 1")' if rolled else 'UNROLL' }} for (int piece = 0; piece < {{ pieces }}; piece++) {
  {{ prefetch_inputs("piece + 1") }}
  WARP_MEETS();
  UNROLL for (int i = 0; i < {{ per_piece }}; i++) {
    local {{ element }} *to = my_lines + (lane / 4 + i / {{ per_line }} * 8) * {{ stride }} + i % {{ per_line }} * 8 + lane % 4 * 2;
    *(local {{ pair_type }} *)to = pairs[{{ "" if rolled else "piece * %d + " % per_piece }}i];
  }
  {% if rolled %}
  UNROLL for (int i = 0; i < {{ (pieces - 1) * per_piece }}; i++) pairs[i] = pairs[i + {{ per_piece }}];
  {% endif %}
  WARP_MEETS();
  {% if epilogue.shifts %}
  if (pass < {{ hop }} && piece == 0) {
    if (item < 32) {
      for (int i = lane; i < {{ tile.columns }}; i += 32) all_lines[{{ 8 * lines * stride }} + i] = my_lines[i];
      arrive(has_first_row);
    }
    wait_for_phase(has_first_row, 0);
    const int shift_row = {{ operands.row_of("-pass * %d" % tile.pass_rows) }};
    {% call each_sweep() %}
    const int first_row = shift_row;
    {{ read_line("shared", "all_lines", 8 * lines) }}
    {{ tiles.epilogue_start("shared") }}
    {% endcall %}
  }
  {% endif %}
  {% call each_sweep() %}
  _Pragma("unroll 1") for (int first_turn = 0; first_turn < {{ turns }}; first_turn += {{ at_once }}) {
    {% for name, type in epilogue.step.arrays.items() %}
    {{ type }} {{ name }}[{{ at_once }}];
    {% endfor %}
    {% if epilogue.step.arrays %}
    // Several rows' loads are in flight before the first is needed.
    {% call each_turn() %}
    {{ epilogue.step.early }}
    {% endcall %}
    {% endif %}
    {% call each_turn() %}
    {{ read_line("product", "my_lines", "line") }}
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
