{# The macros of attention_by_warps.cl, with sm_90's instructions: four warps multiply their registers by
   lines in local memory, which they then read once instead of four times. #}
{% set kind = "bf16" if dtype == "bfloat16" else "f16" %}
{% macro begin() %}
GROUPS_PER_UNIT({{ tiling.resident }});
{% endmacro %}

{% macro after_copies() %}
asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
{% endmacro %}

{% macro multiply(sums, columns, fragment, start, adds, transposed) %}
{% set count = columns // 2 %}
asm volatile("{ .reg .b64 b;" DESCRIPTOR(b, "%{{ count + 4 }}", 8)
    SM_90A("wgmma.mma_async.sync.aligned.m64n{{ columns }}k16.f32.{{ kind }}.{{ kind }} "
    "{ {% for j in range(count) %}%{{ j }}{{ "," if not loop.last }}{% endfor %} }, "
    "{ {% for j in range(4) %}%{{ count + j }}{{ "," if not loop.last }}{% endfor %} }, b, {{ adds | int }}, 1, 1, {{ transposed | int }};") "}"
    : {% for j in range(count) %}"{{ "+" if adds else "=" }}f"({{ sums }}[{{ j // 4 }}][{{ j % 4 }}]){{ ", " if not loop.last }}{% endfor %}

    : {% for j in range(4) %}"r"({{ fragment }}[{{ j }}]), {% endfor %}"r"({{ start }}));
{% endmacro %}

{# The compiler must neither write registers after the fence, nor read them before the wait. #}
{% macro pin(array, constraint) %}
UNROLL for (int i = 0; i < sizeof({{ array }}) / 4; i++) asm volatile("" : "+{{ constraint }}"({{ array }}[i / 4][i % 4]) :: "memory");
{% endmacro %}

{% macro as_one_batch(results) %}
asm volatile(SM_90A("wgmma.fence.sync.aligned;") ::: "memory");
{{ caller() }}
asm volatile(SM_90A("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;") ::: "memory");
{% for name in results %}
{{ pin(name, "f") }}
{% endfor %}
{% endmacro %}

{% macro dot_products(wanted) %}
{% for name in wanted %}
float {{ name }}[{{ tiling.stretch // 8 }}][4];
{% endfor %}
{% call as_one_batch(wanted) %}
{% for name, (mine, matrix) in wanted.items() %}
{% for k in range(matrix.blocks) %}
{{ multiply(name, tiling.stretch, "own_%s[%d]" % (mine.name, k), "tile_start(lines_of_%s) + %d" % (matrix.name, k // 4 * 512 + k % 4 * 2), k > 0, false) }}
{% endfor %}
{% endfor %}
{% endcall %}
{% endmacro %}

{% macro add_lines(wanted) %}
{% for to, (factors, matrix) in wanted.items() %}
uint packed_{{ factors }}[{{ tiling.stretch // 16 }}][4];
UNROLL for (int i = 0; i < {{ tiling.stretch // 4 }}; i++) {
  const float *pair = {{ factors }}[i / 2] + i % 2 * 2;
  packed_{{ factors }}[i / 4][i % 4] = pack_{{ pair_type }}((float2)(pair[0], pair[1]));
}
{{ pin("packed_" ~ factors, "r") }}
{{ pin(to, "f") }}
{% endfor %}
{% call as_one_batch(wanted) %}
{% for to, (factors, matrix) in wanted.items() %}
UNROLL for (int j = 0; j < {{ tiling.stretch // 16 }}; j++) {
  {{ multiply(to, 16 * matrix.blocks, "packed_%s[j]" % factors, "tile_start(lines_of_%s) + 128 * j" % matrix.name, true, true) }}
}
{% endfor %}
{% endcall %}
{% endmacro %}
