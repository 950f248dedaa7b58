{# For NVIDIA from sm_80. Copies run several steps ahead into a ring of stages; each warp reads
   16x16 fragments from the current stage and multiplies them on the tensor cores. #}
{% set slices = tile.slices %}
{% import "tiles.cl" as tiles with context %}
{% import "staging.cl" as staging with context %}
{% set warps_across = tile.columns // tile.warp_columns %}
{% set warps_down = tile.rows // tile.warp_rows %}
{% macro load_fragments(operand, count, first) %}
{# The four matrices go side first for a, and k first for b. #}
{% set side_half, k_half = ("lane / 8 % 2", "lane / 16") if operand.name == "a" else ("lane / 16", "lane / 8 % 2") %}
uint {{ operand.name }}[{{ count }}][4];
UNROLL for (int i = 0; i < {{ count }}; i++) {
  const uint side_block = {{ first }} / 8 + 2 * i + {{ side_half }}, k_block = 2 * k + {{ k_half }};
  {% if operand.along_depth %}
  LOAD_FRAGMENT("", {{ operand.name }}[i], current + {{ staging.a_bytes if operand.name == "b" else 0 }} + {{ staging.offset(operand, "side_block * 8 + lane % 8", "k_block") }});
  {% else %}
  LOAD_FRAGMENT(".trans", {{ operand.name }}[i], current + {{ staging.a_bytes if operand.name == "b" else 0 }} + {{ staging.offset(operand, "k_block * 8 + lane % 8", "side_block") }});
  {% endif %}
}
{% endmacro %}
{{ tiles.locate_tile() }}
const uint base = (uint)(size_t)scratch, lane = item_number % 32, warp = item / 32;
const uint warp_column = warp % {{ warps_across }} * {{ tile.warp_columns }}, warp_row = warp / {{ warps_across }} % {{ warps_down }} * {{ tile.warp_rows }};
const uint slice = warp / {{ warps_across * warps_down }};
float sums[{{ tile.warp_rows // 16 }}][{{ tile.warp_columns // 8 }}][4];
UNROLL for (int i = 0; i < {{ tile.warp_rows * tile.warp_columns // 32 }}; i++) ((float *)sums)[i] = 0.0f;

// The first turns only copy.
uint filling = 0;
_Pragma("unroll 1") for (int ahead = first_step; ahead < end_step + {{ tile.stages - 1 }}; ahead++) {
  const bool multiplying = ahead >= first_step + {{ tile.stages - 1 }};
  if (multiplying) {
    asm volatile("cp.async.wait_group {{ tile.stages - 2 }};" ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (ahead < end_step) {
    {{ staging.copy_stage("ahead", "filling", group_size, "item") }}
  }
  asm volatile("cp.async.commit_group;" ::: "memory");
  filling = filling == {{ tile.stages - 1 }} ? 0 : filling + 1;
  if (!multiplying) continue;

  const uint current = base + filling * {{ staging.stage_bytes }}; // The oldest stage is the next to be filled.
  UNROLL for (int turn = 0; turn < {{ tile.depth // 16 // slices }}; turn++) {
    const uint k = turn * {{ slices }} + slice;
    {{ load_fragments(a, tile.warp_rows // 16, "warp_row") }}
    {{ load_fragments(b, tile.warp_columns // 16, "warp_column") }}
    UNROLL for (int i = 0; i < {{ tile.warp_rows // 16 }}; i++) {
      UNROLL for (int j = 0; j < {{ tile.warp_columns // 8 }}; j++) multiply_{{ dtype }}(sums[i][j], a[i], b[j / 2] + j % 2 * 2);
    }
  }
}

barrier(CLK_LOCAL_MEM_FENCE);
UNROLL for (int i = 0; i < {{ tile.warp_rows // 16 }}; i++) {
  UNROLL for (int j = 0; j < {{ tile.warp_columns // 8 }}; j++) {
    {{ staging.stage_results("sums[i][j]", "slice * %d + warp_row + 16 * i" % tile.rows, "warp_column + 8 * j") }}
  }
}
barrier(CLK_LOCAL_MEM_FENCE);
{{ staging.epilogue_from_stage() }}
