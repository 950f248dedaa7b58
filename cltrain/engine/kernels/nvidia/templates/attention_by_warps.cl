{# Attention's two kinds of product, with sm_80's instructions. Each macro does several of its kind. #}
{% macro begin() %}{% endmacro %}

{% macro after_copies() %}{% endmacro %}

{# name[own row][streamed line] = the dot product of the two. #}
{% macro dot_products(wanted) %}
{% for name, (mine, matrix) in wanted.items() %}
float {{ name }}[{{ tiling.stretch // 8 }}][4] = { { 0.0f } };
UNROLL for (int k = 0; k < {{ matrix.blocks }}; k++) {
  UNROLL for (int j = 0; j < {{ tiling.stretch // 16 }}; j++) {
    uint theirs[4];
    LOAD_FRAGMENT("", theirs, lines_of_{{ matrix.name }} + 2048 * j + swizzled(lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2, 64, 8));
    UNROLL for (int i = 0; i < 2; i++) multiply_{{ dtype }}({{ name }}[2 * j + i], own_{{ mine.name }}[k], theirs + 2 * i);
  }
}
{% endfor %}
{% endmacro %}

{# to[own row] += the sum of the streamed lines, each times factors[own row][line]. #}
{% macro add_lines(wanted) %}
{% for to, (factors, matrix) in wanted.items() %}
UNROLL for (int j = 0; j < {{ tiling.stretch // 16 }}; j++) {
  uint mine[4];
  UNROLL for (int i = 0; i < 4; i++) {
    const float *pair = {{ factors }}[2 * j + i / 2] + i % 2 * 2;
    mine[i] = pack_{{ pair_type }}((float2)(pair[0], pair[1]));
  }
  UNROLL for (int k = 0; k < {{ matrix.blocks }}; k++) {
    uint theirs[4];
    LOAD_FRAGMENT(".trans", theirs, lines_of_{{ matrix.name }} + 2048 * j + swizzled(lane % 16, 2 * k + lane / 16, 64, 8));
    UNROLL for (int i = 0; i < 2; i++) multiply_{{ dtype }}({{ to }}[2 * k + i], mine, theirs + 2 * i);
  }
}
{% endfor %}
{% endmacro %}
