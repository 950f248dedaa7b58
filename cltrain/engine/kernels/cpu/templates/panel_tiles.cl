{# For CPU drivers, where b lies in panels. As register_tiles, but b is read where it is, and its next block
   is fetched from memory while this one is multiplied. #}
{% import "tiles.cl" as tiles with context %}
{% import "item_epilogue.cl" as results with context %}
{% set width, vectors = b.width, tile.block_vectors %}
{% set vector, panel = tiles.float_vector(width), vectors * width %}
{% set a_stride = a.line_length + (16 if a.line_length % 32 == 0 else 0) %}
{% set row_stride, k_stride = (a_stride, 1) if a.along_depth else (1, a_stride) %}
{{ tiles.locate_tile() }}
float packed_a[{{ a.lines * a_stride }}] ALIGNED;
float sums[{{ tile.rows * tile.columns }}] ALIGNED;
// Each block of rows fetches its share of the next block of b: so many bytes for each k.
const int fetched = ({{ panel * tile.block_rows }} * sizeof(*{{ b.pointer }}) + {{ tile.rows - 1 }}) / {{ tile.rows }};
const int rows = min({{ tile.rows }}, {{ product.rows }} - first_row), columns = {{ tile.columns }};

for (int step = first_step; step < end_step; step++) {
  for (int line = 0; line < {{ a.lines }}; line++) {
    {{ "UNROLL " if a.vectors_per_line <= 32 }}for (int position = 0; position < {{ a.vectors_per_line }}; position++) {
      {{ tiles.locate_vector(a, "step") }}
      {{ tiles.float_vector(a.width) }} value;
      {{ a.as_floats() }}
      *({{ tiles.float_vector(a.width) }} *)(packed_a + line * {{ a_stride }} + position * {{ a.width }}) = value;
    }
  }
  for (int column = 0; column < columns; column += {{ panel }}) {
    const int first_side = (uint)(first_column + column) / {{ panel }} * {{ vectors }};
    size_t coming;
    {
      const bool is_last = column + {{ panel }} == columns, is_end = is_last && step + 1 == end_step;
      const int side = is_last && !is_end ? first_column / {{ width }} : first_side + {{ vectors }};
      const int k = (is_end ? first_step : step + is_last) * {{ tile.depth }};
      {{ b.as_address() }}
      coming = (size_t)source;
    }
    for (int row = 0; row < rows; row += {{ tile.block_rows }}) {
      #pragma OPENCL FP_CONTRACT ON
      {{ vector }} block[{{ tile.block_rows }}][{{ vectors }}];
      UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
        UNROLL for (int j = 0; j < {{ vectors }}; j++) block[i][j] = 0.0f;
      }
      const float *factors = packed_a + row * {{ row_stride }};
      _Pragma("unroll 2") for (int line = 0; line < {{ tile.depth }}; line++, coming += fetched) {
        UNROLL for (int n = 0; n < fetched; n += 64) __builtin_prefetch((const void *)(coming + n), 0, 2);
        UNROLL for (int j = 0; j < {{ vectors }}; j++) {
          const int side = first_side + j, k = step * {{ tile.depth }} + line;
          {{ vector }} value;
          {{ b.as_floats() }}
          UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
            block[i][j] = factors[i * {{ row_stride }} + line * {{ k_stride }}] * value + block[i][j];
          }
        }
      }
      UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
        {{ vector }} *line = ({{ vector }} *)(sums + (row + i) * {{ tile.columns }} + column);
        UNROLL for (int j = 0; j < {{ vectors }}; j++) line[j] = step == first_step ? block[i][j] : line[j] + block[i][j];
      }
    }
  }
}

{% call results.finish() %}
const int row = first_row + line, start = line * {{ tile.columns }};
{% endcall %}
