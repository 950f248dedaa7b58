{# For NVIDIA sm_90. Its warps have three jobs. One lane of warp 14 has the copy engine fill a ring of stages.
   The first two warpgroups multiply, 64 rows each, and leave each tile in local memory. A team of six warps runs
   its epilogue while they multiply the next, and for the group's last tile they form a second team.
   Local memory: the ring, the tile, a line for each item's column sums, a draft of a map, the mbarriers.
   A tile of float32 is too large for that. It lies over the ring, and so is its group's only one. #}
{% import "tiles.cl" as tiles with context %}
{% import "tensor_maps.cl" as tensor_maps with context %}
{% set count = tile.columns // 2 %}
{# The assembler refuses an instruction that needs more registers than a warp starts with. #}
{% set share = 64 if is_wide else count %}
{% set element, item_bytes = ("ushort", 2) if epilogue.rounds_to else ("float", 4) %}
{# An odd number of 8 values spreads the lines over all banks. #}
{% set stride = tile.columns + 8 %}
{% set b_bytes = 128 * tile.columns if b.along_depth else 8192 * ((tile.columns + 63) // 64) %}
{% set stage_bytes = 16384 + b_bytes %}
{% set count_of_tiles = tile.tiles(product) %}
{% set one_tile = groups >= count_of_tiles and not tile.claims %}
{% set room = tile.local_bytes(target) - 384 %}
{% set start_of_parts = room - (2 * members * 32 if epilogue.sums else 0) %}
{% set start_of_tile = 0 if one_tile else start_of_parts - 128 * stride * item_bytes %}
{# A ring of at most four tiles keeps the copies within the eight numbers that a group holds. #}
{% set stages = [(start_of_tile or start_of_parts) // stage_bytes, 8, 4 * steps_per_split] | min %}
{% set vectors = tile.columns // epilogue.width %}
{# A team's items lie across the columns and down a few lines. Each takes `at_once` lines of a chunk. #}
{% set down = [16, 8, 4, 3, 2, 1] | select("<=", members // vectors) | first %}
{% set words, most_words = epilogue.step.words, (4, 12) if is_wide and not one_tile else (8, 20) %}
{% set at_once = [8 if 0 < words <= 4 and epilogue.width < 8 else 4 if words <= most_words[0] else 2 if words <= most_words[1] else 1, 64 // down] | min %}
{% set chunk = down * at_once %}
{# Chance decides which claimed tile is a group's last. So one team sums even and odd chunks apart, as two would. #}
{% set in_halves = epilogue.sums if tile.claims else [] %}
{% set kind = "bf16" if dtype == "bfloat16" else "f16" %}
{% macro locate_tile() %}
// Tiles are numbered down bands of rows, so that those which run at once share both operands.
const uint in_matrix = number % {{ row_tiles * column_tiles }};
const uint top = in_matrix / {{ 16 * column_tiles }} * 16, band = {{ "min(%du - top, 16u)" % row_tiles if row_tiles % 16 else 16 }};
const int first_column = in_matrix % {{ 16 * column_tiles }} / band * {{ tile.columns }};
const int row_tile = top + in_matrix % {{ 16 * column_tiles }} % band, first_row = row_tile * 128;
const int split = number / {{ row_tiles * column_tiles }} % {{ tile.splits }};
const int batch = {{ "number / %d" % (row_tiles * column_tiles * tile.splits) if product.batch > 1 else 0 }};
const int first_step = split * {{ steps_per_split }}, end_step = min(first_step + {{ steps_per_split }}, {{ steps }});
{% endmacro %}
{% macro each_step() %}
_Pragma("unroll 1") for (int step = first_step; step < end_step; step++) {
  {{ caller() }}
  if (++stage == {{ stages }}) stage = 0, parity ^= 1;
}
{% endmacro %}
{# Each group makes one claim in vain, and the last of those leaves the counter at zero. #}
{% macro claim() %}
if (lane == 0) asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], {{ count_of_tiles + groups - 1 }};" : "=r"(claimed) : "l"(maps + {{ maps.counter }}) : "memory");
{% endmacro %}
{% set await_next = "(wait_for_phase(announced + 8 * (pass % 8), pass / 8 % 2), same_in_warp(numbers[pass % 8]))" %}
{% set next_number = await_next if tile.claims else count_of_tiles if one_tile else "number + %d" % groups %}
{# The widest tiles' sums need registers that the other warps give up. Between two trades, a warpgroup must meet. #}
{% set all_meet = 'asm volatile("bar.sync 4, 512;" ::: "memory");' %}
{% macro keep_registers(verb, number) %}
{% if is_wide %}
asm volatile(SM_90A("setmaxnreg.{{ verb }}.sync.aligned.u32 {{ number }};"));
{% endif %}
{% endmacro %}
{% macro release_previous_stage() %}
if (lane == 0) arrive(drained + 8 * (stage ? stage - 1 : {{ stages - 1 }}));
{% endmacro %}
{% macro read_line(name, line) %}
{% if epilogue.rounds_to %}
{% set packed = epilogue.half_type(epilogue.width) %}
const {{ packed }} {{ name }}_bits = ((local const {{ packed }} *)(results + {{ line }} * {{ stride }}))[my_vector];
const {{ epilogue.c_type }} {{ name }} = unpack_{{ packed }}({{ name }}_bits);
{% else %}
const {{ epilogue.c_type }} {{ name }} = ((local const {{ epilogue.c_type }} *)(results + {{ line }} * {{ stride }}))[my_vector];
{% endif %}
{% endmacro %}
{# Without branches, the lines' instructions can overlap. #}
{% macro each_line(first) %}
UNROLL for (int turn = 0; turn < {{ at_once }}; turn++) {
  const int line = {{ first }} + turn * {{ down }} + my_line, row = first_row + line;
  {{ "if (line < lines) " if product.rows % chunk or 128 % chunk }}{
    {{ caller() }}
  }
}
{% endmacro %}
const uint base = (uint)(size_t)scratch, lane = item_number % 32;
// Per stage, one mbarrier says that it is filled and one that it may be filled again. Two more do so for the tile.
const uint filled = base + {{ room + 128 }}, drained = filled + 64, tile_filled = drained + 64, tile_drained = tile_filled + 8;
const uint warp = same_in_warp(item / 32), warpgroup = warp / 4;
if (item < 8) {
  start_mbarrier(filled + 8 * item, 1);
  start_mbarrier(drained + 8 * item, 8);
  if (item < 2) start_mbarrier(tile_filled + 8 * item, item ? 6 : 8);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
{% if tile.claims %}
// The numbers of the next eight tiles, each with an mbarrier, and of the first. The copies cannot lead by more.
const uint announced = tile_drained + 8;
volatile local uint *numbers = (local uint *)(scratch + {{ room + 336 }});
uint claimed = 0;
if (item < 8) start_mbarrier(announced + 8 * item, 1);
if (warp == 14) {{ claim() }}
{% endif %}
if (warp == 14) {{ tensor_maps.prepare("base + %d" % room) }}
{% if tile.claims %}
if (warp == 14 && lane == 0) numbers[8] = claimed;
{% endif %}
barrier(CLK_LOCAL_MEM_FENCE);

uint number = {{ "same_in_warp(numbers[8])" if tile.claims else "group" }}, stage = 0, parity = 0, pass = 0;
local {{ element }} *results = (local {{ element }} *)(scratch + {{ start_of_tile }});
if (warpgroup < 2) {
  {{ keep_registers("inc", 160) }}
  _Pragma("unroll 1") for (; number < {{ count_of_tiles }}; pass++) {
    {{ locate_tile() }}
    float sums[{{ count }}];
    UNROLL for (int i = 0; i < {{ count }}; i++) sums[i] = 0.0f;
    {% call each_step() %}
    const uint tile_b = tile_start(base + stage * {{ stage_bytes }} + 16384), tile_a = tile_b - 1024 + 512 * warpgroup;
    wait_for_phase(filled + 8 * stage, parity);
    asm volatile(SM_90A("wgmma.fence.sync.aligned;") ::: "memory");
    UNROLL for (int k = 0; k < 4; k++) {
      {% for half in range(count // share) %}
      asm volatile("{ .reg .b64 a, b;" DESCRIPTOR(a, "%{{ share }}", 8) DESCRIPTOR(b, "%{{ share + 1 }}", 8)
          SM_90A("wgmma.mma_async.sync.aligned.m64n{{ 2 * share }}k16.f32.{{ kind }}.{{ kind }} "
          "{ {% for j in range(share) %}%{{ j }}{{ "," if not loop.last }}{% endfor %} }, "
          "a, b, 1, 1, 1, {{ 0 if a.along_depth else 1 }}, {{ 0 if b.along_depth else 1 }};") "}"
          : {% for j in range(share) %}"+f"(sums[{{ half * share + j }}]){{ ", " if not loop.last }}{% endfor %}

          : "r"(tile_a + k * {{ 2 if a.along_depth else 128 }}), "r"(tile_b + {{ 1024 * half }} + k * {{ 2 if b.along_depth else 128 }}));
      {% endfor %}
    }
    // Once the step before is done, its stage is free.
    asm volatile(SM_90A("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;") ::: "memory");
    if (step > first_step) {{ release_previous_stage() }}
    {% endcall %}
    asm volatile(SM_90A("wgmma.wait_group.sync.aligned 0;") ::: "memory");
    // The compiler must not read the sums before that wait.
    UNROLL for (int i = 0; i < {{ count }}; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
    if (end_step > first_step) {{ release_previous_stage() }}
    {% if one_tile %}
    MULTIPLIERS_MEET(); // The results overwrite stages that the other warps read.
    {% else %}
    wait_for_phase(tile_drained, pass % 2 ^ 1);
    {% endif %}
    {% if epilogue.rounds_to %}
    UNROLL for (int j = 0; j < {{ tile.columns // 16 }}; j++) {
      uint pairs[4];
      UNROLL for (int i = 0; i < 4; i++) pairs[i] = pack_{{ epilogue.half_type(2) }}((float2)(sums[8 * j + 2 * i], sums[8 * j + 2 * i + 1]));
      STORE_FRAGMENT(base + {{ start_of_tile }} + (16 * warp + lane % 16) * {{ 2 * stride }} + lane / 16 * 16 + 32 * j, pairs);
    }
    {% else %}
    UNROLL for (int i = 0; i < {{ count // 2 }}; i++) {
      *(local float2 *)(results + (16 * warp + lane / 4 + i % 2 * 8) * {{ stride }} + i / 2 * 8 + lane % 4 * 2) = (float2)(sums[2 * i], sums[2 * i + 1]);
    }
    {% endif %}
    WARP_MEETS();
    if (lane == 0) arrive(tile_filled);
    const uint next = {{ next_number }};
    if (next >= {{ count_of_tiles }}) break;
    number = next;
  }
  {% if is_wide %}
  {{ all_meet if one_tile else "MULTIPLIERS_MEET();" }}
  {% endif %}
  {{ keep_registers("dec", 128 if one_tile else 96) }}
} else {
  {{ keep_registers("dec", 96) }}
  _Pragma("unroll 1") for (; warp == 14 && number < {{ count_of_tiles }}; pass++) {
    {{ locate_tile() }}
    {% call each_step() %}
    wait_for_phase(drained + 8 * stage, parity ^ 1);
    if (is_elected()) {
      const uint to = base + stage * {{ stage_bytes }}, done = filled + 8 * stage;
      expect_bytes(done, {{ stage_bytes }});
      {% for start in starts %}
      {{ "else " if not loop.first }}{{ "if (step < %d) " % loop.nextitem if not loop.last }}{
        {% set of_a, of_b = a.boxes[loop.index0], b.boxes[loop.index0] %}
        const int k = 64 * (step - {{ start }});
        {% if a.along_depth %}
        {{ of_a.copy("to", "k", "first_row", "done") }}
        {% else %}
        UNROLL for (int i = 0; i < 2; i++) {{ of_a.copy("to + 8192 * i", "first_row + 64 * i", "k", "done") }}
        {% endif %}
        {% if b.along_depth %}
        {{ of_b.copy("to + 16384", "k", "first_column", "done") }}
        {% else %}
        UNROLL for (int i = 0; i < {{ b_bytes // 8192 }}; i++) {{ of_b.copy("to + 16384 + 8192 * i", "first_column + 64 * i", "k", "done") }}
        {% endif %}
      }
      {% endfor %}
    }
    {% if tile.claims %}
    if (step == max(end_step - 2, first_step)) {{ claim() }}
    {% endif %}
    {% endcall %}
    {% if tile.claims %}
    if (lane == 0) numbers[pass % 8] = claimed, arrive(announced + 8 * (pass % 8));
    {% endif %}
    number = {{ "same_in_warp(claimed)" if tile.claims else next_number }};
  }
  {% if is_wide and one_tile %}
  {{ all_meet }}
  {{ keep_registers("inc", 128) }}
  {% endif %}
}

const int team = warpgroup < 2, member = item % 256, my_vector = member % {{ vectors }}, my_line = member / {{ vectors }};
_Pragma("unroll 1") for (; warp % 8 < 6 && number < {{ count_of_tiles }}; pass++) {
  {{ locate_tile() }}
  number = {{ next_number }};
  const int teams = number < {{ count_of_tiles }} ? 1 : 2, lines = min({{ product.rows }} - first_row, 128);
  const int column = (uint)first_column / {{ epilogue.width }} + my_vector;
  const bool has_column = my_line < {{ down }} && column < {{ product.columns // epilogue.width }};
  {{ tiles.declare_sums() }}
  {% for name in in_halves %}
  {{ epilogue.c_type }} other_{{ name }} = 0.0f;
  {% endfor %}
  if (has_column && team * {{ chunk }} < lines) {
    {{ epilogue.step.fixed }}
    {% for name, type in epilogue.step.arrays.items() %}
    {{ type }} {{ name }}[{{ at_once }}];
    {% endfor %}
    {% call each_line("team * %d" % chunk) %}{{ epilogue.step.early }}{% endcall %}
    wait_for_phase(tile_filled, pass % 2);
    {% if epilogue.shifts %}
    {{ read_line("shared", 0) }}
    {{ tiles.epilogue_start("shared") }}
    {% endif %}
    uint due = cycles();
    _Pragma("unroll 1") for (int first = team * {{ chunk }}; first < lines; first += teams * {{ chunk }}) {
      {% for name, type in epilogue.step.arrays.items() %}
      {{ type }} held_{{ name }}[{{ at_once }}];
      UNROLL for (int turn = 0; turn < {{ at_once }}; turn++) held_{{ name }}[turn] = {{ name }}[turn];
      {% endfor %}
      {% if epilogue.step.arrays %}
      // The next chunk's loads are in flight while this one is worked on.
      if (first + teams * {{ chunk }} < lines) {% call each_line("first + teams * %d" % chunk) %}{{ epilogue.step.early }}{% endcall %}
      {% endif %}
      {% if not one_tile %}
      // In a burst, the epilogue's traffic would hold up the next tile's operands.
      while (teams == 1 && (int)(cycles() - due) < 0) asm volatile("nanosleep.u32 100;");
      due += {{ [steps_per_split, 32] | min * tile.columns * chunk // 40 }};
      {% endif %}
      {% call each_line("first") %}
      {% for name, type in epilogue.step.arrays.items() %}
      const {{ type }} *{{ name }} = held_{{ name }};
      {% endfor %}
      {{ read_line("product", "line") }}
      {{ epilogue.step }}
      {% endcall %}
      {% for name in in_halves %}
      if (teams == 1) {
        const {{ epilogue.c_type }} swapped = {{ name }};
        {{ name }} = other_{{ name }}, other_{{ name }} = swapped;
      }
      {% endfor %}
    }
  }
  wait_for_phase(tile_filled, pass % 2); // Idle warps must not run ahead.
  {% if epilogue.sums %}
  // Column sums of the tile, added in a fixed order.
  local {{ epilogue.c_type }} *parts = (local {{ epilogue.c_type }} *)(scratch + {{ start_of_parts }}) + member;
  const bool adds_up = team == 0 && my_line == 0 && has_column;
  {% for name in epilogue.sums %}
  parts[{{ members }} * team] = {{ name }}{{ " + other_" ~ name if in_halves }};
  {{ name }} = 0.0f;
  asm volatile("bar.sync %0, %1;" :: "r"(1 + teams), "r"({{ members }} * teams) : "memory");
  _Pragma("unroll 2") for (int i = 0; adds_up && i < {{ down * vectors }}; i += {{ vectors }}) {{ name }} += teams == 1 ? parts[i] : parts[i] + parts[{{ members }} + i];
  asm volatile("bar.sync %0, %1;" :: "r"(1 + teams), "r"({{ members }} * teams) : "memory");
  {% endfor %}
  if (adds_up) {
    {{ tiles.epilogue_finish() }}
  }
  {% endif %}
  WARP_MEETS();
  if (teams == 1 && lane == 0) arrive(tile_drained);
}
