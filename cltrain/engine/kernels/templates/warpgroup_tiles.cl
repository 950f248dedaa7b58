{# For NVIDIA sm_90: both operands are multiplied straight from local memory. #}
{% set slices = 1 %}
{% import "tiles.cl" as tiles with context %}
{% import "staging.cl" as staging with context %}
{% import "warpgroups.cl" as warpgroups with context %}
{{ tiles.locate_tile() }}
{{ warpgroups.set_up() }}
if (item >= 256) {
  {% call warpgroups.copy_loop() %}
  {{ staging.copy_stage("step", "stage", 128, "loader") }}
  {% endcall %}
} else {
  {{ warpgroups.declare_sums() }}
  {% call warpgroups.each_step() %}
  {{ warpgroups.wait_for_stage() }}
  const ulong tile_a = tile_descriptor(base + stage * {{ staging.stage_bytes }} + first_line * 128);
  const ulong tile_b = tile_descriptor(base + stage * {{ staging.stage_bytes }} + {{ staging.a_bytes }});
  {% call warpgroups.batch_of_products() %}
  UNROLL for (int k = 0; k < 4; k++) {
    UNROLL for (int i = 0; i < {{ warpgroups.blocks }}; i++) {
      {{ warpgroups.multiply() }}
    }
  }
  {% endcall %}
  {{ warpgroups.release_previous_stage() }}
  {% endcall %}
  {{ warpgroups.stage_sums() }}
}
barrier(CLK_LOCAL_MEM_FENCE);
{{ staging.epilogue_from_stage() }}
