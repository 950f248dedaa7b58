{# Stages of patch_tiles. Pixels are taken in blocks of 8x8. A block's patch is 10x10 lines of up to
   64 channels, and a tap is the same patch, read from a later line on with a pitch of 10.
   Where pixels are the rows, steps go through the taps and then on to the next channels. A stage has
   only b, and two sets of patches beside the ring take turns: the ring is at most nine steps long, so
   a set is free by the time that its turn comes again.
   Where pixels are summed, a step is one block, and each 64 lines of results are one tap. #}
{% import "tiles.cl" as tiles with context %}
{% import "staging.cl" as staging with context %}
{% set image, pitch = product.image, 10 %}
{% set channels = tile.rows // 9 if image.summed else tile.depth %}
{% set chunks = image.channels // channels %}
{% set patches = 1 if image.summed else tile.pass_rows // 64 %}
{% set a_bytes, bytes_beside = (13312, 0) if image.summed else (0, 2 * 12800 * patches) %}
{% set my_set = "(pass * %d + step / 9u) %% 2 * %d" % (chunks, 12800 * patches) %}

{% macro pixel_of(nth) -%}
pixel_in_blocks({{ nth }}, {{ image.width }})
{%- endmacro %}

{% macro row_of(line) -%}
{% if image.summed -%}
((uint)({{ line }}) % 64 < {{ channels }} ? (uint)({{ line }}) / 64 * {{ image.channels }} + row_tile * {{ channels }} + (uint)({{ line }}) % 64 : {{ product.rows }})
{%- else -%}
{{ pixel_of("first_row + " ~ line) }}
{%- endif %}
{%- endmacro %}

{% macro start_of_block(stage, beside) -%}
{% if image.summed -%}
{{ stage }} + first_line_of_tap(min(block, 8u)) * 128
{%- else -%}
{{ beside }} + {{ my_set }} + block * 12800 + first_line_of_tap({{ "8 - " if image.mirrored }}step % 9u) * 128
{%- endif %}
{%- endmacro %}

{# Eight items take each column of a patch, so that going down it only adds constants. #}
{% macro copy_patches(to, first_block, chunk) %}
const int along = loader / 8, x = min(along, 7), tap_x = {{ "2 - " if image.mirrored }}(along - x), vector = {{ chunk }} * {{ channels // 8 }} + loader % 8;
UNROLL for (int patch = 0; patch < {{ patches }} && along < 10 && loader % 8 < {{ channels // 8 }}; patch++) {
  const uint block = {{ first_block }} + patch;
  const int sample = block / {{ image.height * image.width // 64 }}, block_y = block / {{ image.width // 8 }} % {{ image.height // 8 }}, block_x = block % {{ image.width // 8 }};
  UNROLL for (int down = 0; down < 10; down++) {
    const int y = min(down, 7), tap_y = {{ "2 - " if image.mirrored }}(down - y);
    {{ patch_address }}
    COPY_ASYNC(cg, 16, base + {{ to }} + swizzled(100 * patch + 10 * down + along, loader % 8, 0, 8), source, inside);
  }
}
{% endmacro %}

{% macro copy_a(stage, beside) %}
{% if image.summed %}
{{ copy_patches(stage, "step", "row_tile") }}
{% else %}
if (step % 9u == 0) {
  const uint first_block = same_in_warp(first_row / 64u); // Or all addresses are worked out early, and spilled.
  {{ copy_patches("%d + %s" % (beside, my_set), "first_block", "step / 9u") }}
}
{% endif %}
{% endmacro %}

{% macro copy_b(start) %}
{% if image.summed %}
{% call tiles.each_vector(b, 128, "loader") %}
const int side = (uint)first_column / 8 + position, k = {{ pixel_of("step * 64") }} + line / 8 * {{ image.width }} + line % 8;
{{ b.as_address() }}
COPY_ASYNC(cg, 16, base + {{ start }} + swizzled(line, position, 64, 8), source, inside);
{% endcall %}
{% else %}
{{ staging.copy_tile(b, "(step %% 9u * %d + step / 9u)" % chunks, start, 128, "loader", full_panels=true) }}
{% endif %}
{% endmacro %}
