{# Multiplies by a b that lies in panels, as panels.py describes them. #}
{% import "register_blocks.cl" as blocks with context %}

{# As `multiply` in registers.cl, with `count` rows of the panels from `first_k` on. Meanwhile it fetches those
   of the next panel from memory, and after the last panel those from `next_k` on. #}
{% macro multiply(to, left, row_stride, k_stride, rows, most_rows, first_k, count, next_k, adding=true) %}
{% set vector, panel = blocks.vector, product.panel %}
{% set tile_blocks = -(-most_rows // tile.block_rows) %}
{% set fetched = -(-panel * panels.item_bytes // tile_blocks) %}
for (int column = 0; column < columns; column += {{ panel }}) {
  global const {{ panels.vector }} *own = (global const {{ panels.vector }} *)({{ panels.pointer }} + (first_column + column) * {{ panels.depth }} + ({{ first_k }}) * {{ panel }});
  size_t coming = (size_t){{ panels.pointer }} + {{ panels.item_bytes }} * (size_t)(column + {{ panel }} < columns ? (first_column + column + {{ panel }}) * {{ panels.depth }} + ({{ first_k }}) * {{ panel }} : first_column * {{ panels.depth }} + ({{ next_k }}) * {{ panel }});
  for (int row = 0; row < {{ rows }}; row += {{ tile.block_rows }}) {
    #pragma OPENCL FP_CONTRACT ON
    {{ vector }} block[{{ tile.block_rows }}][{{ tile.block_vectors }}] = {0};
    const float *factors = {{ left }} + row * {{ row_stride }};
    _Pragma("unroll 2") for (int k = 0; k < {{ count }}; k++, coming += {{ fetched }}) {
      UNROLL for (int n = 0; n < {{ fetched }}; n += 64) __builtin_prefetch((const void *)(coming + n), 0, 2);
      UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) {
        const {{ vector }} weights = {{ panels.unpack }}(own[k * {{ tile.block_vectors }} + j]);
        UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
          block[i][j] = factors[i * {{ row_stride }} + k * {{ k_stride }}] * weights + block[i][j];
        }
      }
    }
    UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
      {{ vector }} *line = ({{ vector }} *)({{ to }} + (row + i) * {{ tile.columns }} + column);
      UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) line[j] = {{ "step != first_step ? line[j] + block[i][j] : " if adding }}block[i][j];
    }
  }
}
{% endmacro %}
