{# The parts that the CPU schedules share. #}
{% import "tiles.cl" as tiles with context %}
{% set width = target.vector_width %}
{% set vector = "float%d" % width %}
{% set block_columns = tile.block_vectors * width %}

{# Copies `depth` values of the sum, from `first_k` on, into `to`: [block of columns][k][column]. #}
{% macro pack_b(to, first_k, depth) %}
{% macro at(k, column) %}*({{ tiles.float_vector(b.width) }} *)({{ to }} + ({{ column }}) / {{ block_columns }} * {{ depth * block_columns }} + ({{ k }}) * {{ block_columns }} + ({{ column }}) % {{ block_columns }}){% endmacro %}
{% if b.along_depth %}
// b lies along k, so it is transposed in squares.
for (int first_line = 0; first_line < {{ tile.columns }}; first_line += {{ b.width }}) {
  for (int position = 0; position < {{ depth // b.width }}; position++) {
    {{ tiles.float_vector(b.width) }} square[{{ b.width }}];
    UNROLL for (int i = 0; i < {{ b.width }}; i++) {
      const int side = first_column + first_line + i, k = (uint)({{ first_k }}) / {{ b.width }} + position;
      {{ tiles.float_vector(b.width) }} value;
      {{ b.as_floats() }}
      square[i] = value;
    }
    {% if b.width > 1 %}
    UNROLL for (int span = 1; span < {{ b.width }}; span *= 2) {
      float{{ b.width }} dealt[{{ b.width }}];
      UNROLL for (int i = 0; i < {{ b.width // 2 }}; i++) {
        dealt[i] = (float{{ b.width }})(square[2 * i].even, square[2 * i + 1].even);
        dealt[i + {{ b.width // 2 }}] = (float{{ b.width }})(square[2 * i].odd, square[2 * i + 1].odd);
      }
      UNROLL for (int i = 0; i < {{ b.width }}; i++) square[i] = dealt[i];
    }
    {% endif %}
    UNROLL for (int i = 0; i < {{ b.width }}; i++) {{ at("position * %d + i" % b.width, "first_line") }} = square[i];
  }
}
{% else %}
for (int line = 0; line < {{ depth }}; line++) {
  UNROLL for (int position = 0; position < {{ b.vectors_per_line }}; position++) {
    const int side = (uint)first_column / {{ b.width }} + position, k = {{ first_k }} + line;
    {{ tiles.float_vector(b.width) }} value;
    {{ b.as_floats() }}
    {{ at("line", "position * %d" % b.width) }} = value;
  }
}
{% endif %}
{% endmacro %}

{# to[row][column] (+)= sum over k of left[row, k] * right[k, column], a block of registers at a time.
   `right` is laid out as by pack_b. The first step sets `to`, and later ones add to it. #}
{% macro multiply(to, left, row_stride, k_stride, right, rows, columns, depth) %}
for (int column = 0; column < {{ columns }}; column += {{ block_columns }}) {
  for (int row = 0; row < {{ rows }}; row += {{ tile.block_rows }}) {
    #pragma OPENCL FP_CONTRACT ON
    {{ vector }} block[{{ tile.block_rows }}][{{ tile.block_vectors }}];
    UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
      UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) block[i][j] = 0.0f;
    }
    const float *factors = {{ left }} + row * {{ row_stride }};
    const {{ vector }} *lines = (const {{ vector }} *)({{ right }} + column * {{ depth }});
    _Pragma("unroll 2") for (int k = 0; k < {{ depth }}; k++) {
      UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
        const {{ vector }} factor = factors[i * {{ row_stride }} + k * {{ k_stride }}];
        UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) {
          block[i][j] = factor * lines[k * {{ tile.block_vectors }} + j] + block[i][j];
        }
      }
    }
    UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
      {{ vector }} *line = ({{ vector }} *)({{ to }} + (row + i) * {{ tile.columns }} + column);
      UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) {
        line[j] = step == first_step ? block[i][j] : line[j] + block[i][j];
      }
    }
  }
}
{% endmacro %}
