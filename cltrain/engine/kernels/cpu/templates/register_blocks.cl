{# Work in a CPU's vector registers. #}
{% set width = target.vector_width %}
{% set vector = "float%d" % width %}

{# Transposes `square`, an array of `side` vectors of that width. #}
{% macro transpose_square(side) %}
{% if side > 1 %}
UNROLL for (int span = 1; span < {{ side }}; span *= 2) {
  float{{ side }} dealt[{{ side }}];
  UNROLL for (int i = 0; i < {{ side // 2 }}; i++) {
    dealt[i] = (float{{ side }})(square[2 * i].even, square[2 * i + 1].even);
    dealt[i + {{ side // 2 }}] = (float{{ side }})(square[2 * i].odd, square[2 * i + 1].odd);
  }
  UNROLL for (int i = 0; i < {{ side }}; i++) square[i] = dealt[i];
}
{% endif %}
{% endmacro %}

{# block[i][j] = sum over k of left[row + i, k] * right[k, j], for `rows` by `vectors` registers.
   `right` points to floats, and its lines are `line_vectors` apart. The caller stores each block[i][j].
   With `pairs`, each float of the operands stands for two bfloat16. #}
{% macro product(left, row_stride, k_stride, right, line_vectors, depth, rows, vectors, pairs=false) %}
#pragma OPENCL FP_CONTRACT ON
{{ vector }} block[{{ rows }}][{{ vectors }}];
UNROLL for (int i = 0; i < {{ rows }}; i++) {
  UNROLL for (int j = 0; j < {{ vectors }}; j++) block[i][j] = 0.0f;
}
const float *factors = {{ left }} + row * {{ row_stride }};
const {{ vector }} *lines = (const {{ vector }} *)({{ right }});
_Pragma("unroll 2") for (int k = 0; k < {{ depth }}; k++) {
  UNROLL for (int i = 0; i < {{ rows }}; i++) {
    const {{ vector }} factor = factors[i * {{ row_stride }} + k * {{ k_stride }}];
    UNROLL for (int j = 0; j < {{ vectors }}; j++) {
      {% if pairs %}
      ADD_PAIRS(block[i][j], factor, lines[k * {{ line_vectors }} + j]);
      {% else %}
      block[i][j] = factor * lines[k * {{ line_vectors }} + j] + block[i][j];
      {% endif %}
    }
  }
}
UNROLL for (int i = 0; i < {{ rows }}; i++) {
  UNROLL for (int j = 0; j < {{ vectors }}; j++) {
    {{ caller() }}
  }
}
{% endmacro %}
