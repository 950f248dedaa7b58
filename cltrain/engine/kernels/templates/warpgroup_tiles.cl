{# For NVIDIA sm_90. The last warpgroup only copies, into a ring of stages; the first two multiply
   straight from local memory, each half of the rows. They are separate because the fence that the
   matrix unit needs would also wait for its own thread's copies in flight. #}
{% set slices = 1 %}
{% import "tiles.cl" as tiles with context %}
{% import "staging.cl" as staging with context %}
{% set blocks = tile.rows // 128 %}
{% set count = tile.columns // 2 %}
{% set kind = "bf16" if dtype == "bfloat16" else "f16" %}
{% macro each_step() %}
_Pragma("unroll 1") for (int step = first_step; step < end_step; step++) {
  {{ caller() }}
  if (++stage == {{ tile.stages }}) stage = 0, parity ^= 1;
}
{% endmacro %}
{{ tiles.locate_tile() }}
const uint base = (uint)(size_t)scratch, lane = item_number % 32;
// Per stage, one mbarrier says that it is filled and one that it may be filled again.
const uint filled = base + {{ tile.local_bytes(target) - 16 * tile.stages }}, drained = filled + {{ 8 * tile.stages }};
if (item < {{ tile.stages }}) {
  asm volatile("mbarrier.init.shared.b64 [%0], 128;" :: "r"(filled + 8 * item) : "memory");
  asm volatile("mbarrier.init.shared.b64 [%0], 8;" :: "r"(drained + 8 * item) : "memory");
}
barrier(CLK_LOCAL_MEM_FENCE);

uint stage = 0, parity = 0;
if (item >= 256) {
  const int loader = item_number % 128;
  {% call each_step() %}
  wait_for_phase(drained + 8 * stage, parity ^ 1);
  {{ staging.copy_stage("step", "stage", 128, "loader") }}
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(filled + 8 * stage) : "memory");
  {% endcall %}
  asm volatile("cp.async.wait_all;" ::: "memory");
} else {
  {{ staging.prefetch_epilogue_inputs() }}
  const uint first_line = item / 128 * {{ tile.rows // 2 }};
  float sums[{{ blocks }}][{{ count }}];
  UNROLL for (int i = 0; i < {{ blocks * count }}; i++) ((float *)sums)[i] = 0.0f;
  {% call each_step() %}
  wait_for_phase(filled + 8 * stage, parity);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  const ulong tile_a = tile_descriptor(base + stage * {{ staging.stage_bytes }} + first_line * 128);
  const ulong tile_b = tile_descriptor(base + stage * {{ staging.stage_bytes }} + {{ staging.a_bytes }});
  asm volatile(SM_90A("wgmma.fence.sync.aligned;") ::: "memory");
  UNROLL for (int k = 0; k < 4; k++) {
    UNROLL for (int i = 0; i < {{ blocks }}; i++) {
      asm volatile(SM_90A("wgmma.mma_async.sync.aligned.m64n{{ tile.columns }}k16.f32.{{ kind }}.{{ kind }} "
          "{ {% for j in range(count) %}%{{ j }}{{ "," if not loop.last }}{% endfor %} }, "
          "%{{ count }}, %{{ count + 1 }}, 1, 1, 1, {{ 0 if a.along_depth else 1 }}, {{ 0 if b.along_depth else 1 }};")
          : {% for j in range(count) %}"+f"(sums[i][{{ j }}]){{ ", " if not loop.last }}{% endfor %}

          : "l"(tile_a + i * 512 + k * {{ 2 if a.along_depth else 128 }}), "l"(tile_b + k * {{ 2 if b.along_depth else 128 }}));
    }
  }
  // Once the step before is done, its stage is free.
  asm volatile(SM_90A("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;") ::: "memory");
  if (step > first_step && lane == 0) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(drained + 8 * (stage ? stage - 1 : {{ tile.stages - 1 }})) : "memory");
  }
  {% endcall %}
  asm volatile(SM_90A("wgmma.wait_group.sync.aligned 0;") ::: "memory");
  // The compiler must not read the sums before that wait.
  UNROLL for (int i = 0; i < {{ blocks * count }}; i++) asm volatile("" : "+f"(((float *)sums)[i]) :: "memory");

  asm volatile("bar.sync 1, 256;" ::: "memory"); // The results overwrite stages that the other warps read.
  UNROLL for (int i = 0; i < {{ blocks }}; i++) {
    UNROLL for (int j = 0; j < {{ tile.columns // 8 }}; j++) {
      {{ staging.stage_results("(sums[i] + 4 * j)", "first_line + 64 * i + item / 32 % 4 * 16", "8 * j") }}
    }
  }
}
barrier(CLK_LOCAL_MEM_FENCE);
{{ staging.epilogue_from_stage() }}
