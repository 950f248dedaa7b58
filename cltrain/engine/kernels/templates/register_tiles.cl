{# For CPU drivers. One item computes a whole tile: it packs a stretch of each operand into cache,
   then sweeps a block of vector registers over it. #}
{% import "tiles.cl" as tiles with context %}
{% set width = target.vector_width %}
{% set vector = "float%d" % width %}
{% set block_columns = tile.block_vectors * width %}
{# An odd number of cache lines per row spreads a column over all cache sets. #}
{% set a_stride = a.line_length + (16 if a.line_length % 32 == 0 else 0) %}
{% macro float_vector(n) %}float{{ n if n > 1 }}{% endmacro %}
{% macro b_at(k, column) %}packed_b + ({{ column }}) / {{ block_columns }} * {{ tile.depth * block_columns }} + ({{ k }}) * {{ block_columns }} + ({{ column }}) % {{ block_columns }}{% endmacro %}
{{ tiles.locate_tile() }}
float packed_a[{{ a.lines * a_stride }}] ALIGNED;
float packed_b[{{ tile.depth * tile.columns }}] ALIGNED; // [block of columns][k][column]
float sums[{{ tile.rows }}][{{ tile.columns }}] ALIGNED;
const int rows = min({{ tile.rows }}, {{ product.rows }} - first_row);
const int columns = min({{ tile.columns }}, {{ product.columns }} - first_column);

if (first_step >= end_step) {
  for (int i = 0; i < {{ tile.rows * tile.columns // width }}; i++) (({{ vector }} *)sums)[i] = 0.0f;
}
for (int step = first_step; step < end_step; step++) {
  for (int line = 0; line < {{ a.lines }}; line++) {
    {{ "UNROLL " if a.vectors_per_line <= 32 }}for (int position = 0; position < {{ a.vectors_per_line }}; position++) {
      {{ tiles.locate_vector(a, "step") }}
      {{ float_vector(a.width) }} value;
      {{ a.as_floats() }}
      *({{ float_vector(a.width) }} *)(packed_a + line * {{ a_stride }} + position * {{ a.width }}) = value;
    }
  }
  {% if b.along_depth %}
  // b lies along k, so it is transposed in squares.
  for (int first_line = 0; first_line < {{ b.lines }}; first_line += {{ b.width }}) {
    for (int position = 0; position < {{ b.vectors_per_line }}; position++) {
      {{ float_vector(b.width) }} square[{{ b.width }}];
      UNROLL for (int i = 0; i < {{ b.width }}; i++) {
        const int line = first_line + i;
        {{ tiles.locate_vector(b, "step") }}
        {{ float_vector(b.width) }} value;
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
      UNROLL for (int i = 0; i < {{ b.width }}; i++) {
        *({{ float_vector(b.width) }} *)({{ b_at("position * %d + i" % b.width, "first_line") }}) = square[i];
      }
    }
  }
  {% else %}
  for (int line = 0; line < {{ b.lines }}; line++) {
    UNROLL for (int position = 0; position < {{ b.vectors_per_line }}; position++) {
      {{ tiles.locate_vector(b, "step") }}
      {{ float_vector(b.width) }} value;
      {{ b.as_floats() }}
      *({{ float_vector(b.width) }} *)({{ b_at("line", "position * %d" % b.width) }}) = value;
    }
  }
  {% endif %}

  for (int column = 0; column < columns; column += {{ block_columns }}) {
    for (int row = 0; row < rows; row += {{ tile.block_rows }}) {
      #pragma OPENCL FP_CONTRACT ON
      {{ vector }} block[{{ tile.block_rows }}][{{ tile.block_vectors }}];
      UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
        UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) block[i][j] = 0.0f;
      }
      const float *left = packed_a + row * {{ a_stride if a.along_depth else 1 }};
      const {{ vector }} *right = (const {{ vector }} *)(packed_b + column * {{ tile.depth }});
      _Pragma("unroll 2") for (int k = 0; k < {{ tile.depth }}; k++) {
        UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
          const {{ vector }} factor = left[{{ "i * %d + k" % a_stride if a.along_depth else "k * %d + i" % a_stride }}];
          UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) {
            block[i][j] = factor * right[k * {{ tile.block_vectors }} + j] + block[i][j];
          }
        }
      }
      UNROLL for (int i = 0; i < {{ tile.block_rows }}; i++) {
        {{ vector }} *line = ({{ vector }} *)&sums[row + i][column];
        UNROLL for (int j = 0; j < {{ tile.block_vectors }}; j++) {
          line[j] = step == first_step ? block[i][j] : line[j] + block[i][j];
        }
      }
    }
  }
}

{% set staged = "((const %s *)sums[line])[position]" % epilogue.c_type %}
{% set each_column = "for (int position = 0; position < columns / %d; position++)" % epilogue.width %}
{% set locate_column = "const int column = first_column / %d + position;" % epilogue.width %}
{% if epilogue.sums %}
{{ each_column }} {
  {{ locate_column }}
  {{ tiles.declare_sums() }}
  {{ tiles.epilogue_start(staged.replace("line", "0")) }}
  for (int line = 0; line < rows; line++) {
    const int row = first_row + line;
    {{ tiles.epilogue_step(staged) }}
  }
  {{ tiles.epilogue_finish() }}
}
{% else %}
for (int line = 0; line < rows; line++) {
  const int row = first_row + line;
  {{ each_column }} {
    {{ locate_column }}
    {{ tiles.epilogue_step(staged) }}
  }
}
{% endif %}
