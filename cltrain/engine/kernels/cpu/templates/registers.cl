{# The parts that the CPU schedules share. #}
{% import "tiles.cl" as tiles with context %}
{% import "register_blocks.cl" as blocks with context %}
{% set width, vector = blocks.width, blocks.vector %}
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
    {{ blocks.transpose_square(b.width) }}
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
    {% call blocks.product(left, row_stride, k_stride, "%s + column * %s" % (right, depth), tile.block_vectors, depth, tile.block_rows, tile.block_vectors) %}
    {{ vector }} *line = ({{ vector }} *)({{ to }} + (row + i) * {{ tile.columns }} + column);
    line[j] = step == first_step ? block[i][j] : line[j] + block[i][j];
    {% endcall %}
  }
}
{% endmacro %}
