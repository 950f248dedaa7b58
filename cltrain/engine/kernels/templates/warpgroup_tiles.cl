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
  uint previous = 0;
  {% call warpgroups.each_step() %}
  wait_for_phase(filled + 8 * stage, parity);
  const ulong tile_a = tile_descriptor(base + stage * {{ staging.stage_bytes }} + first_line * 128);
  const ulong tile_b = tile_descriptor(base + stage * {{ staging.stage_bytes }} + {{ staging.a_bytes }});
  {{ warpgroups.multiply(false) }}
  {{ warpgroups.wait_for_products(1) }}
  if (step > first_step) {
    {{ warpgroups.release("previous") }}
  }
  previous = stage;
  {% endcall %}
  {{ warpgroups.wait_for_products(0) }}
  {{ warpgroups.stage_sums() }}
}
barrier(CLK_LOCAL_MEM_FENCE);
{{ staging.epilogue_from_stage() }}
