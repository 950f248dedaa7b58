{# For CPU drivers and small windows of stride 1; winograd.py has the method. A tile's planes are
   matrix products of their own, between transformed operands. #}
{% import "tiles.cl" as tiles with context %}
{% import "registers.cl" as registers with context %}
{% import "item_epilogue.cl" as results with context %}
{% set width, vector = registers.width, registers.vector %}
{% set image = product.image %}
{% set taps, patch = image.size[0] * image.size[1], (image.size[0] + 1) * (image.size[1] + 1) %}
{% set all_quads = grid[0] * grid[1] * grid[2] %}
{% set channel_vectors = (channels + width - 1) // width %}
{% set a_line = channel_vectors * width %}
{% set plane_rows, words = (channels, quads) if image.summed else (quads, a_line if b.along_depth else channels) %}
{% set column_vectors = tile.columns // width %}
{% set column_blocks = (column_vectors + tile.block_vectors - 1) // tile.block_vectors %}
{# An extra cache line keeps the planes out of each other's cache sets. #}
{% set a_plane, b_plane = quads * a_line + 16, words * column_blocks * registers.block_columns + 16 %}
{% set sums_plane = (plane_rows + tile.block_rows - 1) // tile.block_rows * tile.block_rows * tile.columns + 16 %}

{% macro combination(factors, term) -%}
{% for factor in factors %}{% if factor %}{{ " - " if factor < 0 else " + " }}{{ "0.5f * " if factor | abs == 0.5 }}{{ term % loop.index0 }}{% endif %}{% endfor %}
{%- endmacro %}

{# target = down @ source @ across transposed; both are C in which `n` counts a matrix's elements. #}
{% macro transform(name, source, target) %}
{% set down, across = transforms[name] %}
{% set height, length = down[0] | length, across[0] | length %}
{{ vector }} given[{{ height * length }}];
UNROLL for (int n = 0; n < {{ height * length }}; n++) given[n] = {{ source }};
{% for factors in down %}
{
  {{ vector }} midway[{{ length }}], result[{{ across | length }}];
  UNROLL for (int j = 0; j < {{ length }}; j++) midway[j] ={{ combination(factors, "given[%%d * %d + j]" % length) }};
  {% for factors in across %}
  result[{{ loop.index0 }}] ={{ combination(factors, "midway[%d]") }};
  {% endfor %}
  UNROLL for (int j = 0, n = {{ loop.index0 * across | length }}; j < {{ across | length }}; j++, n++) {{ target }} = result[j];
}
{% endfor %}
{% endmacro %}

{% macro locate_quad(quad) %}
const int x = (uint)({{ quad }}) % {{ grid[2] }}, y = (uint)({{ quad }}) / {{ grid[2] }} % {{ grid[1] }}, sample = (uint)({{ quad }}) / {{ grid[1] * grid[2] }};
{% endmacro %}

{# Declares `name`: the quad's pixel `n`, or -1 if that hangs over the edge. #}
{% macro locate_pixel(name, n) %}
const int down = 2 * y + {{ n }} / 2, across = 2 * x + {{ n }} % 2;
const int {{ name }} = (down < {{ image.height }}) & (across < {{ image.width }}) ? (sample * {{ image.height }} + down) * {{ image.width }} + across : -1;
{% endmacro %}

{# Quads past the last repeat it, to fill a block of rows. #}
{% macro transform_patches(count, first_quad, first_channel) %}
for (int quad = 0; quad < {{ count }}; quad++) {
  {{ locate_quad("min(%s + quad, %d)" % (first_quad, all_quads - 1)) }}
  global const float *sources[{{ patch }}];
  int keep[{{ patch }}];
  {{ patch_addresses }}
  for (int position = 0; position < {{ channel_vectors }}; position++) {
    const int channel = min(position * {{ width }}, {{ channels - width }});
    {{ transform("from_patch", "as_%s(as_int%d(*(global const %s *)(sources[n] + %s + channel)) & keep[n])" % (vector, width, any_vector, first_channel),
                 "*(%s *)(planes_a + n * %d + quad * %d + channel)" % (any_vector, a_plane, a_line)) }}
  }
}
{% endmacro %}

{% macro vector_of(array, size) %}(({{ vector }} *)({{ array }} + n * {{ size }}))[position]{% endmacro %}
{% macro b_position(k, nth) %}({{ nth }} / {{ tile.block_vectors }} * {{ words }} + {{ k }}) * {{ tile.block_vectors }} + {{ nth }} % {{ tile.block_vectors }}{% endmacro %}
{{ tiles.locate_tile() }}
float planes_a[{{ planes * a_plane }}] ALIGNED; // [plane][quad][channel]
float planes_b[{{ planes * b_plane }}] ALIGNED; // [plane][block of columns][k][column]
float sums[{{ planes * sums_plane }}] ALIGNED;
const int rows = min({{ tile.rows }}, {{ product.rows if image.summed else 4 * all_quads }} - first_row);
const int columns = min({{ tile.columns }}, {{ product.columns }} - first_column);
const int vectors = (columns + {{ width - 1 }}) / {{ width }};
{% if image.summed and channels % tile.block_rows %}
// The last block of rows reads past the channels, where leftovers could be slow to multiply.
for (int i = 0; i < {{ planes * a_plane // width }}; i++) (({{ vector }} *)planes_a)[i] = 0.0f;
{% endif %}

for (int step = first_step; step < end_step; step++) {
  {% if image.summed %}
  const int count = {{ "min(%d, %d - step * %d)" % (quads, all_quads, quads) if all_quads % quads else quads }};
  {{ transform_patches("count", "step * %d" % quads, "row_tile * %d" % channels) }}
  for (int quad = 0; quad < count; quad++) {
    {{ locate_quad("step * %d + quad" % quads) }}
    float pixels[4][{{ tile.columns }}] ALIGNED;
    UNROLL for (int n = 0; n < 4; n++) {
      {{ locate_pixel("line", "n") }}
      {{ registers.copy_line(b, "pixels[n]", "first_column", tile.columns, "(line >= 0)") }}
    }
    for (int nth = 0; nth < vectors; nth++) {
      const int position = {{ b_position("quad", "nth") }};
      {{ transform("from_quad", "((%s *)pixels[n])[nth]" % vector, vector_of("planes_b", b_plane)) }}
    }
  }
  {% else %}
  const int count = {{ channels }};
  {{ transform_patches(registers.round_up("rows / 4", tile.block_rows), "row_tile * %d" % quads, "step * %d" % channels) }}
  for (int tap = 0; tap < {{ taps }}; tap++) {
    {% set plane = "planes_b + %s * %d" % ("(%d - tap)" % (taps - 1) if image.mirrored else "tap", b_plane) %}
    {{ registers.pack_b(plane, "tap * %d + step * %d" % (image.channels, channels), channels, words) }}
  }
  for (int k = 0; k < {{ channels }}; k++) {
    for (int nth = 0; nth < vectors; nth++) {
      const int position = {{ b_position("k", "nth") }};
      {{ transform("from_taps", vector_of("planes_b", b_plane), vector_of("planes_b", b_plane)) }}
    }
  }
  {% endif %}
  for (int plane = 0; plane < {{ planes }}; plane++) {
    {% set row_stride, k_stride = (1, a_line) if image.summed else (a_line, 1) %}
    {{ registers.multiply("sums + plane * %d" % sums_plane, "planes_a + plane * %d" % a_plane, row_stride, k_stride,
                          "planes_b + plane * %d" % b_plane, channels if image.summed else "rows / 4", words, "count") }}
  }
}

// The planes become the taps, or the quad's pixels, in place.
{% set parts = taps if image.summed else 4 %}
for (int line = 0; line < rows / {{ parts }}; line++) {
  for (int position = line * {{ column_vectors }}; position < line * {{ column_vectors }} + vectors; position++) {
    {{ transform("to_taps" if image.summed else "to_quad", vector_of("sums", sums_plane), vector_of("sums", sums_plane)) }}
  }
}
{% call results.finish() %}
const int part = line % {{ parts }}, start = part * {{ sums_plane }} + line / {{ parts }} * {{ tile.columns }};
{% if image.summed %}
const int row = part * {{ image.channels }} + row_tile * {{ channels }} + line / {{ parts }};
{% else %}
{{ locate_quad("row_tile * %d + line / 4" % quads) }}
{{ locate_pixel("row", "part") }}
if (row < 0) continue;
{% endif %}
{% endcall %}
