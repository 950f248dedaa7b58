{# For NVIDIA sm_90, and convolutions that keep the image's size. The steps take 64 channels through
   all taps. Their pixels are copied once, as a patch that reaches past both ends of the tile; each tap
   reads its fragments from the patch at a shift, or from a line of zeros outside the image.
   Local memory: the stages of b, two patches, the zeros. #}
{% set slices = 1 %}
{% import "tiles.cl" as tiles with context %}
{% import "staging.cl" as staging with context %}
{% import "warpgroups.cl" as warpgroups with context %}
{% set shifts = product.shifts %}
{% set lines = tile.rows + tile.halo %}
{% set b_bytes = 128 * tile.columns %}
{% set zeros = tile.stages * b_bytes + 256 * lines %}
{% macro locate_step() %}
const int tap = (uint)step % {{ shifts.taps }}, slab = (uint)step / {{ shifts.taps }};
const uint patch = base + {{ tile.stages * b_bytes }} + slab % 2 * {{ 128 * lines }};
{% endmacro %}
{{ tiles.locate_tile() }}
if (item < 32) ((local uint *)(scratch + {{ zeros }}))[item] = 0;
{{ warpgroups.set_up() }}
if (item >= 256) {
  {% call warpgroups.copy_loop() %}
  {{ locate_step() }}
  if (tap == 0) {
    _Pragma("unroll 4") for (int line = loader / 8; line < {{ lines }}; line += 16) {
      const int pixel = first_row - {{ shifts.before }} + line;
      global const void *source = {{ a.pointer }} + (pixel * {{ shifts.channels }} + slab * 64 + loader % 8 * 8);
      COPY_ASYNC(cg, 16, patch + swizzled(line, loader % 8, {{ lines }}, 8), source, (uint)pixel < {{ product.rows }});
    }
  }
  {{ staging.copy_tile(b, "(tap * %d + slab)" % (shifts.channels // 64), "stage * %d" % b_bytes, 128, "loader") }}
  {% endcall %}
} else {
  {{ warpgroups.declare_sums() }}
  uint a[{{ warpgroups.blocks }}][4][4];
  const uint my_line = first_line + item / 32 % 4 * 16 + lane % 16;
  {% call warpgroups.each_step() %}
  {{ locate_step() }}
  const int down = {{ shifts.down.start }} + tap / {{ shifts.across | length }} * {{ shifts.down.step }};
  const int across = {{ shifts.across.start }} + tap % {{ shifts.across | length }} * {{ shifts.across.step }};
  uint starts[{{ warpgroups.blocks }}];
  const uint shifted = my_line + {{ shifts.before }} + down * {{ shifts.width }} + across;
  UNROLL for (int i = 0; i < {{ warpgroups.blocks }}; i++) {
    const uint pixel = first_row + my_line + 64 * i;
    const bool inside = (pixel / {{ shifts.width }} % {{ shifts.height }} + down < {{ shifts.height }}) & (pixel % {{ shifts.width }} + across < {{ shifts.width }});
    starts[i] = inside ? patch + (shifted + 64 * i) * 128 : base + {{ zeros }};
  }
  {{ warpgroups.wait_for_stage() }}
  const ulong tile_b = tile_descriptor(base + stage * {{ b_bytes }});
  // One half of the fragments is read while the other is multiplied.
  UNROLL for (int first = 0; first < 4; first += 2) {
    {% set each_fragment = "UNROLL for (int k = first; k < first + 2; k++) UNROLL for (int i = 0; i < %d; i++)" % warpgroups.blocks %}
    {{ each_fragment }} {
      LOAD_FRAGMENT("", a[i][k], starts[i] + ((2 * k + lane / 16) ^ (shifted % 8)) * 16);
    }
    {% call warpgroups.batch_of_products() %}
    {{ each_fragment }} {
      {{ warpgroups.multiply("a[i][k]") }}
    }
    {% endcall %}
    if (first == 0) {
      {{ warpgroups.release_previous_stage() }}
    }
  }
  {% endcall %}
  {{ warpgroups.stage_sums() }}
}
barrier(CLK_LOCAL_MEM_FENCE);
{{ staging.epilogue_from_stage() }}
