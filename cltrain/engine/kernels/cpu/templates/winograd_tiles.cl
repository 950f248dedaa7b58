{# For CPU drivers and 3x3 convolutions of stride 1: Winograd's F(2x2, 3x3), which takes 16 products
   for a quad of 2x2 pixels where the direct sum takes 36. Each of the 16 is a plane: a matrix product
   of its own, between transformed operands. Larger quads would save more, but lose digits. #}
{% import "tiles.cl" as tiles with context %}
{% import "registers.cl" as registers with context %}
{% import "item_epilogue.cl" as results with context %}
{% set width, vector = registers.width, registers.vector %}
{% set image = product.image %}
{% set quads, channels = (tile.depth // 4, tile.rows // 9) if image.summed else (tile.rows // 4, tile.depth // 9) %}
{% set plane_rows, plane_depth = (channels, quads) if image.summed else (quads, channels) %}
{# An extra cache line keeps the planes out of each other's cache sets. #}
{% set a_plane, b_plane, sums_plane = quads * channels + 16, plane_depth * tile.columns + 16, plane_rows * tile.columns + 16 %}
{% set PATCH = [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]] %}
{% set FROM_TAPS = [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]] %}
{% set TO_TAPS = [[1, 0.5, 0.5, 0], [0, 0.5, -0.5, 0], [0, 0.5, 0.5, 1]] %}
{% set FROM_QUAD = [[1, 0], [1, 1], [1, -1], [0, -1]] %}
{% set TO_QUAD = [[1, 1, 1, 0], [0, 1, -1, -1]] %}

{% macro combination(factors, term) -%}
{% for factor in factors %}{% if factor %}{{ " - " if factor < 0 else " + " }}{{ "0.5f * " if factor | abs == 0.5 }}{{ term % loop.index0 }}{% endif %}{% endfor %}
{%- endmacro %}

{# target = matrix @ source @ matrix transposed; both are C in which `n` counts a square's elements. #}
{% macro transform(matrix, source, target) %}
{% set size, new_size = matrix[0] | length, matrix | length %}
{{ vector }} given[{{ size * size }}], midway[{{ new_size }}][{{ size }}], result[{{ new_size * new_size }}];
UNROLL for (int n = 0; n < {{ size * size }}; n++) given[n] = {{ source }};
UNROLL for (int j = 0; j < {{ size }}; j++) {
  {% for factors in matrix %}
  midway[{{ loop.index0 }}][j] ={{ combination(factors, "given[%%d * %d + j]" % size) }};
  {% endfor %}
}
UNROLL for (int i = 0; i < {{ new_size }}; i++) {
  {% for factors in matrix %}
  result[i * {{ new_size }} + {{ loop.index0 }}] ={{ combination(factors, "midway[i][%d]") }};
  {% endfor %}
}
UNROLL for (int n = 0; n < {{ new_size * new_size }}; n++) {{ target }} = result[n];
{% endmacro %}

{% macro first_pixel(quad) %}((uint)({{ quad }}) / {{ image.width // 2 }} * {{ 2 * image.width }} + (uint)({{ quad }}) % {{ image.width // 2 }} * 2){% endmacro %}

{% macro transform_patches(first_quad, first_channel) %}
for (int quad = 0; quad < {{ quads }}; quad++) {
  // The 4x4 patch is what the quad's first pixel reads, and the far taps of the other three.
  global const {{ vector }} *sources[16];
  int keep[16];
  UNROLL for (int n = 0; n < 16; n++) {
    const int down = n / 4 / 3, across = n % 4 / 3, tap = (n / 4 - down) * 3 + n % 4 - across;
    const int pixel = {{ first_pixel(first_quad ~ " + quad") }} + down * {{ image.width }} + across;
    const int tap_start = {{ "(8 - tap)" if image.mirrored else "tap" }} * {{ image.channels // width }};
    const int {{ "k = pixel, side" if image.summed else "side = pixel, k" }} = tap_start;
    {{ a.as_address() }}
    sources[n] = (global const {{ vector }} *)(inside ? source : {{ a.pointer }}) + {{ first_channel }} / {{ width }};
    keep[n] = -(int)inside;
  }
  for (int position = 0; position < {{ channels // width }}; position++) {
    {{ transform(PATCH, "as_%s(as_int%d(sources[n][position]) & keep[n])" % (vector, width),
                 "((%s *)(planes_a + n * %d + quad * %d))[position]" % (vector, a_plane, channels)) }}
  }
}
{% endmacro %}

{% macro vector_of(array, plane, size) %}(({{ vector }} *)({{ array }} + {{ plane }} * {{ size }}))[position]{% endmacro %}
{{ tiles.locate_tile() }}
float planes_a[{{ 16 * a_plane }}] ALIGNED; // [plane][quad][channel]
float planes_b[{{ 16 * b_plane }}] ALIGNED; // [plane][block of columns][k][column]
float sums[{{ 16 * sums_plane }}] ALIGNED;
const int rows = min({{ tile.rows }}, {{ product.rows }} - first_row);
const int columns = min({{ tile.columns }}, {{ product.columns }} - first_column);

for (int step = first_step; step < end_step; step++) {
  {% if image.summed %}
  {{ transform_patches("step * %d" % quads, "row_tile * %d" % channels) }}
  for (int quad = 0; quad < {{ quads }}; quad++) {
    for (int position = 0; position < {{ tile.columns // width }}; position++) {
      {{ vector }} pixels[4];
      UNROLL for (int n = 0; n < 4; n++) {
        const int side = first_column / {{ width }} + position, k = {{ first_pixel("step * %d + quad" % quads) }} + n / 2 * {{ image.width }} + n % 2;
        {{ vector }} value;
        {{ b.as_floats() }}
        pixels[n] = value;
      }
      const int at = (position / {{ tile.block_vectors }} * {{ quads }} + quad) * {{ tile.block_vectors }} + position % {{ tile.block_vectors }};
      {{ transform(FROM_QUAD, "pixels[n]", "((%s *)(planes_b + n * %d))[at]" % (vector, b_plane)) }}
    }
  }
  {% else %}
  {{ transform_patches("first_row / 4", "step * %d" % channels) }}
  for (int tap = 0; tap < 9; tap++) {
    {% set plane = "planes_b + %s * %d" % ("(8 - tap)" if image.mirrored else "tap", b_plane) %}
    {{ registers.pack_b(plane, "tap * %d + step * %d" % (image.channels, channels), channels) }}
  }
  for (int position = 0; position < {{ channels * tile.columns // width }}; position++) {
    {{ transform(FROM_TAPS, vector_of("planes_b", "n", b_plane), vector_of("planes_b", "n", b_plane)) }}
  }
  {% endif %}
  for (int plane = 0; plane < 16; plane++) {
    {% set row_stride, k_stride = (1, channels) if image.summed else (channels, 1) %}
    {{ registers.multiply("sums + plane * %d" % sums_plane, "planes_a + plane * %d" % a_plane, row_stride, k_stride,
                          "planes_b + plane * %d" % b_plane, channels if image.summed else "rows / 4", "columns", plane_depth) }}
  }
}

// The planes become the 3x3 taps, or the quad's 2x2 pixels, in place.
{% set parts = 9 if image.summed else 4 %}
for (int position = 0; position < rows / {{ parts }} * {{ tile.columns // width }}; position++) {
  {{ transform(TO_TAPS if image.summed else TO_QUAD, vector_of("sums", "n", sums_plane), vector_of("sums", "n", sums_plane)) }}
}
{% call results.finish() %}
const int part = line % {{ parts }}, start = part * {{ sums_plane }} + line / {{ parts }} * {{ tile.columns }};
{% if image.summed %}
const int row = part * {{ image.channels }} + row_tile * {{ channels }} + line / 9;
{% else %}
const int row = {{ first_pixel("row_tile * %d + line / 4" % quads) }} + part / 2 * {{ image.width }} + part % 2;
{% endif %}
{% endcall %}
