{# For CPU drivers and small windows of stride 1; winograd.py has the method. A tile's planes are
   matrix products of their own, between transformed operands. #}
{% import "tiles.cl" as tiles with context %}
{% import "registers.cl" as registers with context %}
{% import "panels.cl" as in_place with context %}
{% import "item_epilogue.cl" as results with context %}
{% set width, vector = registers.width, registers.vector %}
{% set image = product.image %}
{% set taps, patch = image.size[0] * image.size[1], (image.size[0] + 1) * (image.size[1] + 1) %}
{% set all_quads = grid[0] * grid[1] * grid[2] %}
{% set channel_vectors = (channels + patch_width - 1) // patch_width %}
{% set a_line, column_vectors = channel_vectors * patch_width, tile.columns // width %}
{% set plane_rows, words = (channels, at_once) if image.summed else (at_once, (channels + width - 1) // width * width) %}
{% set column_blocks = (column_vectors + tile.block_vectors - 1) // tile.block_vectors %}
{# An extra cache line keeps the planes out of each other's cache sets. #}
{% set a_plane, b_plane = (at_once * a_line + 31) // 16 * 16, words * column_blocks * registers.block_columns + 16 %}
{% set product_plane = (plane_rows + tile.block_rows - 1) // tile.block_rows * tile.block_rows * tile.columns + 16 %}

{% macro combination(factors, term) -%}
{% for factor in factors %}{% if factor %}{{ " - " if factor < 0 else " + " }}{{ "0.5f * " if factor | abs == 0.5 }}{{ term % loop.index0 }}{% endif %}{% endfor %}
{%- endmacro %}

{# target = down @ source @ across transposed; both are C in which `n` counts a matrix's elements.
   With `adding`, later steps add to the target. #}
{% macro transform(name, source, target, vector=registers.vector, adding=false) %}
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
  UNROLL for (int j = 0, n = {{ loop.index0 * across | length }}; j < {{ across | length }}; j++, n++) {
    {{ target }} = {{ "step != first_step ? %s + result[j] : " % target if adding }}result[j];
  }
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
{% macro transform_patches(count, first_quad) %}
for (int quad = 0; quad < {{ count }}; quad++) {
  {{ locate_quad("min(%s + quad, %d)" % (first_quad, all_quads - 1)) }}
  global const float *sources[{{ patch }}];
  int keep[{{ patch }}];
  {{ patch_addresses }}
  for (int position = 0; position < {{ channel_vectors }}; position++) {
    const int channel = min(position * {{ patch_width }}, {{ channels - patch_width }});
    {% set part = "float%d" % patch_width %}
    {{ transform("from_patch", "as_%s(as_int%d(*(global const any_%s *)(sources[n] + first_channel + channel)) & keep[n])" % (part, patch_width, part),
                 "*(any_%s *)(planes_a + n * %d + quad * %d + channel)" % (part, a_plane, a_line), part) }}
  }
}
{% endmacro %}

{% macro vector_of(array, size) %}(({{ vector }} *)({{ array }} + n * {{ size }}))[position]{% endmacro %}
{% macro b_position(k, nth) %}({{ nth }} / {{ tile.block_vectors }} * {{ words }} + {{ k }}) * {{ tile.block_vectors }} + {{ nth }} % {{ tile.block_vectors }}{% endmacro %}
{% macro multiply(row_stride, k_stride, rows, count) %}
for (int plane = 0; plane < {{ planes }}; plane++) {
  {% if product.in_planes %}
  const int first_k = plane * {{ image.channels }} + first_channel;
  {{ in_place.multiply("products + plane * %d" % product_plane, "planes_a + plane * %d" % a_plane, row_stride, k_stride, rows, at_once, "first_k", count,
                       "plane < %d ? first_k + %d : first_channel + %d" % (planes - 1, image.channels, channels), false) }}
  {% else %}
  {{ registers.multiply("products + plane * %d" % product_plane, "planes_a + plane * %d" % a_plane, row_stride, k_stride,
                        "planes_b + plane * %d" % b_plane, rows, words, count, image.summed) }}
  {% endif %}
}
{% endmacro %}
{{ tiles.locate_tile() }}
float planes_a[{{ planes * a_plane }}] ALIGNED; // [plane][quad][channel]
{% if not product.in_planes %}
float planes_b[{{ planes * b_plane }}] ALIGNED; // [plane][block of columns][k][column]
{% endif %}
float products[{{ planes * product_plane }}] ALIGNED;
const int rows = min({{ tile.rows }}, {{ product.rows if image.summed else 4 * all_quads }} - first_row);
const int columns = min({{ tile.columns }}, {{ product.columns }} - first_column);
const int vectors = (columns + {{ width - 1 }}) / {{ width }};

{% if image.summed %}
{% if channels % tile.block_rows %}
// The last block of rows reads past the channels, where leftovers could be slow to multiply.
for (int i = 0; i < {{ planes * a_plane // width }}; i++) (({{ vector }} *)planes_a)[i] = 0.0f;
{% endif %}
const int first_channel = row_tile * {{ channels }};
for (int step = first_step; step < end_step; step++) {
  const int count = {{ "min(%d, %d - step * %d)" % (quads, all_quads, quads) if all_quads % quads else quads }};
  {{ transform_patches("count", "step * %d" % quads) }}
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
  {{ multiply(1, a_line, channels, "count") }}
}

// The planes become the taps, in place.
for (int line = 0; line < {{ channels }}; line++) {
  for (int position = line * {{ column_vectors }}; position < line * {{ column_vectors }} + vectors; position++) {
    {{ transform("to_taps", vector_of("products", product_plane), vector_of("products", product_plane)) }}
  }
}
const float *sums = products;
{% call results.finish() %}
const int tap = line % {{ taps }}, start = tap * {{ product_plane }} + line / {{ taps }} * {{ tile.columns }};
const int row = tap * {{ image.channels }} + first_channel + line / {{ taps }};
{% endcall %}
{% else %}
float sums[{{ tile.rows * tile.columns }}] ALIGNED; // [quad][pixel][column]
for (int step = first_step; step < end_step; step++) {
  const int first_channel = step * {{ channels }};
  {% if not product.in_planes %}
  for (int tap = 0; tap < {{ taps }}; tap++) {
    {% set plane = "planes_b + %s * %d" % ("(%d - tap)" % (taps - 1) if image.mirrored else "tap", b_plane) %}
    {{ registers.pack_b(plane, "tap * %d + first_channel" % image.channels, channels, words) }}
  }
  for (int k = 0; k < {{ channels }}; k++) {
    for (int nth = 0; nth < vectors; nth++) {
      const int position = {{ b_position("k", "nth") }};
      {{ transform("from_taps", vector_of("planes_b", b_plane), vector_of("planes_b", b_plane)) }}
    }
  }
  {% endif %}
  // The transformed taps serve many quads, of which only a few have planes at a time.
  for (int first_quad = 0; first_quad < rows / 4; first_quad += {{ at_once }}) {
    const int count = min({{ at_once }}, rows / 4 - first_quad);
    {{ transform_patches(registers.round_up("count", tile.block_rows), "row_tile * %d + first_quad" % quads) }}
    {{ multiply(a_line, 1, "count", channels) }}
    for (int quad = 0; quad < count; quad++) {
      for (int nth = 0; nth < vectors; nth++) {
        const int position = quad * {{ column_vectors }} + nth;
        {{ transform("to_quad", vector_of("products", product_plane),
                     "((%s *)sums)[((first_quad + quad) * 4 + n) * %d + nth]" % (vector, column_vectors), adding=steps_per_split > 1) }}
      }
    }
  }
}

{% call results.finish() %}
const int start = line * {{ tile.columns }};
{{ locate_quad("row_tile * %d + line / 4" % quads) }}
{{ locate_pixel("row", "line % 4") }}
if (row < 0) continue;
{% endcall %}
{% endif %}
