{# For NVIDIA sm_90. The last warpgroup only copies, into a ring of stages; the first two multiply
   straight from local memory, each half of a pass's rows, or whole passes in turns. They are separate
   because the fence that the matrix unit needs would also wait for its own thread's copies in flight.
   Local memory: the ring, what `operands` keeps beside it, all of b if the passes can share it, each warp's
   lines of results, the mbarriers.
   `operands` is the template that lays out a stage and numbers the rows. #}
{% import "tiles.cl" as tiles with context %}
{% import "warp_epilogue.cl" as results with context %}
{% set blocks, count, hop = tile.blocks, tile.columns // 2, 2 if tile.in_turns else 1 %}
{% set one_pass = tile.rows <= tile.pass_rows %}
{% set room = tile.local_bytes(target) - 256 %}
{% set room_for_operands = room - operands.bytes_beside - (0 if one_pass else results.all_bytes) %}
{% set b_bytes = 8192 * ((tile.columns + 63) // 64) %}
{% set keeps_b = not one_pass and steps_per_split * b_bytes + 3 * operands.a_bytes <= room_for_operands %}
{% set stage_bytes, kept_bytes = (operands.a_bytes, steps_per_split * b_bytes) if keeps_b else (operands.a_bytes + b_bytes, 0) %}
{# The largest tiles leave room for three stages. Patches allow nine at most. #}
{% set stages = [(room_for_operands - kept_bytes) // stage_bytes, 9] | min if stage_bytes else 9 %}
{% set after_ring = stages * stage_bytes %}
{% set start_of_b = "%d + step * %d" % (after_ring + operands.bytes_beside, b_bytes) if keeps_b else "stage * %d + %d" % (stage_bytes, operands.a_bytes) %}
{% set kind = "bf16" if dtype == "bfloat16" else "f16" %}
{% macro each_pass(first=0, hop=1) %}
_Pragma("unroll 1") for (int pass = {{ first }}; pass < passes; pass += {{ hop }}) {
  const int first_row = row_tile * {{ tile.rows }} + pass * {{ tile.pass_rows }};
  {{ caller() }}
}
{% endmacro %}
{% macro each_step() %}
_Pragma("unroll 1") for (int step = first_step; step < end_step; step++) {
  {{ caller() }}
  if (++stage == {{ stages }}) stage = 0, parity ^= 1;
}
{% endmacro %}
{% macro release_previous_stage() %}
arrive(drained + 8 * (stage ? stage - 1 : {{ stages - 1 }}));
{% endmacro %}
{% macro keep_registers(verb, number) %}
{% if blocks * count > 64 %}
asm volatile(SM_90A("setmaxnreg.{{ verb }}.sync.aligned.u32 {{ number }};"));
{% endif %}
{% endmacro %}
{{ tiles.locate_tile() }}
const int passes = {{ 1 if one_pass else "min(%d, (%d - first_row) / %d)" % (tile.rows // tile.pass_rows, product.rows + tile.pass_rows - 1, tile.pass_rows) }};
const uint base = (uint)(size_t)scratch, lane = item_number % 32;
// Per stage, one mbarrier says that it is filled and one that it may be filled again.
const uint filled = base + {{ room }}, drained = filled + 80;
if (item < {{ stages }}) {
  start_mbarrier(filled + 8 * item, 128);
  start_mbarrier(drained + 8 * item, {{ 8 // hop }});
}
{{ results.prepare("drained + 80") }}
barrier(CLK_LOCAL_MEM_FENCE);

const uint warpgroup = same_in_warp(item / 128);
uint stage = 0, parity = 0;
if (warpgroup == 2) {
  {{ keep_registers("dec", 88) }}
  const int loader = item_number % 128;
  {% call each_pass() %}
  {% call each_step() %}
  wait_for_phase(drained + 8 * stage, parity ^ 1);
  {{ operands.copy_a("stage * %d" % stage_bytes, after_ring) }}
  if ({{ "pass == 0" if keeps_b else "true" }}) {
    {{ operands.copy_b(start_of_b) }}
  }
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(filled + 8 * stage) : "memory");
  {% endcall %}
  {% endcall %}
  asm volatile("cp.async.wait_all;" ::: "memory");
} else {
  {{ keep_registers("inc", 208) }}
  const uint first_line = {{ 0 if tile.in_turns else "warpgroup * %d" % (64 * blocks) }};
  {{ results.begin(0 if one_pass else after_ring + operands.bytes_beside + kept_bytes) }}
  {% call each_pass("warpgroup" if tile.in_turns else 0, hop) %}
  if (pass < {{ hop }}) {
    {{ results.prefetch_inputs("0") }}
  }
  {% if tile.in_turns %}
  if (pass > 0) {
    asm volatile("bar.sync %0, 256;" :: "r"(2 + warpgroup) : "memory");
    stage += end_step - first_step; // Past the other warpgroup's.
    parity ^= stage / {{ stages }} % 2;
    stage %= {{ stages }};
  }
  {% endif %}
  float sums[{{ blocks }}][{{ count }}];
  UNROLL for (int i = 0; i < {{ blocks * count }}; i++) ((float *)sums)[i] = 0.0f;
  {% call each_step() %}
  const uint tile_b = tile_start(base + {{ start_of_b }});
  uint blocks_of_a[{{ blocks }}];
  UNROLL for (int i = 0; i < {{ blocks }}; i++) {
    const uint block = first_line / 64 + i;
    blocks_of_a[i] = tile_start(base + {{ operands.start_of_block("stage * %d" % stage_bytes, after_ring) }});
  }
  wait_for_phase(filled + 8 * stage, parity);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile(SM_90A("wgmma.fence.sync.aligned;") ::: "memory");
  UNROLL for (int k = 0; k < {{ tile.depth // 16 }}; k++) {
    UNROLL for (int i = 0; i < {{ blocks }}; i++) {
      asm volatile("{ .reg .b64 a, b;" DESCRIPTOR(a, "%{{ count }}", {{ operands.pitch }}) DESCRIPTOR(b, "%{{ count + 1 }}", 8)
          SM_90A("wgmma.mma_async.sync.aligned.m64n{{ tile.columns }}k16.f32.{{ kind }}.{{ kind }} "
          "{ {% for j in range(count) %}%{{ j }}{{ "," if not loop.last }}{% endfor %} }, "
          "a, b, 1, 1, 1, {{ 0 if a.along_depth else 1 }}, {{ 0 if b.along_depth else 1 }};") "}"
          : {% for j in range(count) %}"+f"(sums[i][{{ j }}]){{ ", " if not loop.last }}{% endfor %}

          : "r"(blocks_of_a[i] + k * {{ 2 if a.along_depth else 16 * operands.pitch }}), "r"(tile_b + k * {{ 2 if b.along_depth else 128 }}));
    }
  }
  // Once the step before is done, its stage is free.
  asm volatile(SM_90A("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;") ::: "memory");
  if (step > first_step && lane == 0) {{ release_previous_stage() }}
  {% endcall %}
  {% if tile.in_turns %}
  if (pass + 1 < passes) asm volatile("bar.arrive %0, 256;" :: "r"(3 - warpgroup) : "memory");
  {% endif %}
  asm volatile(SM_90A("wgmma.wait_group.sync.aligned 0;") ::: "memory");
  // The compiler must not read the sums before that wait.
  UNROLL for (int i = 0; i < {{ blocks * count }}; i++) asm volatile("" : "+f"(((float *)sums)[i]) :: "memory");
  {% if one_pass %}
  MULTIPLIERS_MEET(); // The results overwrite stages that the other warps read.
  {% else %}
  if (end_step > first_step && lane == 0) {{ release_previous_stage() }}
  {% endif %}
  {{ results.run() }}
  {% endcall %}
  {{ results.end() }}
}
