{# Attention's copies and its two kinds of product, with sm_80's instructions, for a group of four warps. #}
{% macro copy_turn(turn) %}
{% for matrix in streamed %}
{% call each_vector(matrix, step_of(turn) ~ " * 64", 64, 128, "item") %}
{{ matrix.as_address() }}
COPY_ASYNC(cg, 16, {{ panels_of(matrix, "(%s) %% 2" % turn) }} + swizzled(line, vector, 64, 8), source, inside);
{% endcall %}
{% endfor %}
{% endmacro %}

{% macro begin() %}
{% for matrix in own %}
{% call each_vector(matrix, "first_row", 16, 32, "lane") %}
{{ matrix.as_address() }}
COPY_ASYNC(cg, 16, {{ own_panels(matrix) }} + swizzled(first_own + line, vector, 64, 8), source, inside);
{% endcall %}
{% endfor %}
{{ copy_turn(0) }}
asm volatile("cp.async.wait_all;" ::: "memory");
WARP_MEETS();
{% for matrix in own %}
uint own_{{ matrix.name }}[{{ matrix.blocks }}][4];
UNROLL for (int k = 0; k < {{ matrix.blocks }}; k++) {
  LOAD_FRAGMENT("", own_{{ matrix.name }}[k], {{ own_panels(matrix) }} + swizzled(first_own + lane % 16, 2 * k + lane / 16, 64, 8));
}
{% endfor %}
{% endmacro %}

{% macro begin_turn() %}
asm volatile("cp.async.wait_all;" ::: "memory");
barrier(CLK_LOCAL_MEM_FENCE);
if (turn + 1 < turns) {
  {{ copy_turn("turn + 1") }}
}
{% endmacro %}

{% macro end_turn() %}{% endmacro %}

{% macro end() %}{% endmacro %}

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
