{# The macros of attention_by_warps.cl, with sm_90's instructions. Four warps multiply together, and so read the
   streamed lines once instead of four times. The copy engine fills a ring of stages for all of a group's
   warpgroups, which do not wait for each other: one multiplies while another takes its softmax. #}
{% import "tensor_maps.cl" as tensor_maps with context %}
{% set kind = "bf16" if dtype == "bfloat16" else "f16" %}
{% set stages = tiling.stages %}
{% macro copy_turn(turn) %}
{
  const uint place = (uint)({{ turn }}) % {{ stages }}, done = filled + 8 * place;
  expect_bytes(done, {{ tiling.stage_bytes }});
  {% for matrix in streamed %}
  UNROLL for (int i = 0; i < {{ matrix.panels }}; i++) {{ matrix.boxes.copy("%s + i * %d" % (panels_of(matrix, "place"), 128 * lines), "64 * i", "%s * %d" % (step_of(turn), lines), "done") }}
  {% endfor %}
}
{% endmacro %}

{% macro begin() %}
GROUPS_PER_UNIT({{ tiling.resident }});
// Per stage, one mbarrier says that it is filled and one that it may be filled again.
const uint draft = base + {{ tiling.local_bytes - 256 }}, filled = draft + 128, drained = filled + {{ 8 * stages }}, has_own = drained + {{ 8 * stages }};
// The warp that copies is one of those with the most turns.
const bool copies = same_in_warp(item / 32) == {{ 0 if makes == "keys" else 4 * tiling.warpgroups - 4 }};
if (copies) {
  if (lane <= {{ 2 * stages }}) start_mbarrier(filled + 8 * lane, lane / {{ stages }} == 1 ? {{ 4 * tiling.warpgroups }} : 1);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  {{ tensor_maps.prepare("draft") }}
  if (is_elected()) {
    expect_bytes(has_own, {{ 8192 * tiling.warpgroups * own | sum("panels") }});
    UNROLL for (int owner = 0; owner < {{ tiling.warpgroups }}; owner++) {
      {% for matrix in own %}
      UNROLL for (int i = 0; i < {{ matrix.panels }}; i++) {{ matrix.boxes.copy(own_panels(matrix, "owner") ~ " + 8192 * i", "64 * i", "64 * (first_block + owner)", "has_own") }}
      {% endfor %}
    }
    _Pragma("unroll 1") for (int turn = 0; turn < min(turns, {{ stages }}); turn++) {{ copy_turn("turn") }}
  }
}
barrier(CLK_LOCAL_MEM_FENCE);
wait_for_phase(has_own, 0);
{% endmacro %}

{% macro warpgroup_meets() %}
asm volatile("bar.sync %0, 128;" :: "r"(1 + warpgroup) : "memory");
{% endmacro %}

{% macro begin_turn() %}
{{ warpgroup_meets() if makes == "keys" }}
wait_for_phase(filled + 8 * stage, (uint)turn / {{ stages }} % 2);
{% endmacro %}

{% macro end_turn() %}
if (lane == 0) arrive(drained + 8 * stage);
// Other warpgroups may still read this turn's stage, so only a ring of two waits for it.
const int freed = turn - {{ (stages > 2) | int }};
if (copies && freed >= 0 && freed + {{ stages }} < turns) {
  wait_for_phase(drained + 8 * ((uint)freed % {{ stages }}), (uint)freed / {{ stages }} % 2);
  if (is_elected()) {{ copy_turn("freed + %d" % stages) }}
}
{% endmacro %}

{% macro end() %}
{{ warpgroup_meets() }}
{% endmacro %}

{# `a` is a fragment in registers, or else the start of a tile. #}
{% macro multiply(sums, columns, a, in_registers, start, adds, transposed) %}
{% set count = columns // 2 %}
asm volatile("{ .reg .b64 a, b;" DESCRIPTOR(b, "%{{ count }}", 8) {% if not in_registers %}DESCRIPTOR(a, "%{{ count + 1 }}", 8){% endif %}

    SM_90A("wgmma.mma_async.sync.aligned.m64n{{ columns }}k16.f32.{{ kind }}.{{ kind }} "
    "{ {% for j in range(count) %}%{{ j }}{{ "," if not loop.last }}{% endfor %} }, "
    "{% if in_registers %}{ {% for j in range(4) %}%{{ count + 1 + j }}{{ "," if not loop.last }}{% endfor %} }{% else %}a{% endif %}, b, {{ adds | int }}, 1, 1, {{ "0, " if not in_registers }}{{ transposed | int }};") "}"
    : {% for j in range(count) %}"{{ "+" if adds else "=" }}f"({{ sums }}[{{ j // 4 }}][{{ j % 4 }}]){{ ", " if not loop.last }}{% endfor %}

    : "r"({{ start }}){% if in_registers %}{% for j in range(4) %}, "r"({{ a }}[{{ j }}]){% endfor %}{% else %}, "r"({{ a }}){% endif %});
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

{# The own operands stay in local memory. In registers, NVIDIA's assembler may overwrite them after the first turn. #}
{% macro dot_products(wanted) %}
{% for name in wanted %}
float {{ name }}[{{ tiling.stretch // 8 }}][4];
{% endfor %}
{% call as_one_batch(wanted) %}
{% for name, (mine, matrix) in wanted.items() %}
{% for k in range(matrix.blocks) %}
{% set a = "tile_start(%s) + %d" % (own_panels(mine), k // 4 * 512 + k % 4 * 2) %}
{{ multiply(name, tiling.stretch, a, false, "tile_start(lines_of_%s) + %d" % (matrix.name, k // 4 * 8 * lines + k % 4 * 2), k > 0, false) }}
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
  {{ multiply(to, 16 * matrix.blocks, "packed_%s[j]" % factors, true, "tile_start(lines_of_%s) + 128 * j + (%d << 16)" % (matrix.name, 8 * lines - 512), true, true) }}
}
{% endfor %}
{% endcall %}
{% endmacro %}
