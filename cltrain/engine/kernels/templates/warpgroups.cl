{# The parts that the sm_90 schedules share. The last warpgroup only copies, into a ring of stages;
   the first two multiply. They are separate because the fence that the matrix unit needs would also
   wait for its own thread's copies in flight. #}
{% import "staging.cl" as staging with context %}
{% set blocks = tile.rows // 128 %}
{% set count = tile.columns // 2 %}

{% macro set_up() %}
const uint base = (uint)(size_t)scratch, lane = item_number % 32;
// Per stage, one mbarrier says that it is filled and one that it may be filled again.
const uint filled = base + {{ tile.local_bytes(target) - 16 * tile.stages }}, drained = filled + {{ 8 * tile.stages }};
if (item < {{ tile.stages }}) {
  asm volatile("mbarrier.init.shared.b64 [%0], 128;" :: "r"(filled + 8 * item) : "memory");
  asm volatile("mbarrier.init.shared.b64 [%0], 8;" :: "r"(drained + 8 * item) : "memory");
}
barrier(CLK_LOCAL_MEM_FENCE);
uint stage = 0, parity = 0;
{% endmacro %}

{% macro each_step() %}
_Pragma("unroll 1") for (int step = first_step; step < end_step; step++) {
  {{ caller() }}
  if (++stage == {{ tile.stages }}) stage = 0, parity ^= 1;
}
{% endmacro %}

{% macro copy_loop() %}
{% set copies = caller() %}
const int loader = item_number % 128;
{% call each_step() %}
wait_for_phase(drained + 8 * stage, parity ^ 1);
{{ copies }}
asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(filled + 8 * stage) : "memory");
{% endcall %}
asm volatile("cp.async.wait_all;" ::: "memory");
{% endmacro %}

{% macro declare_sums() %}
const uint first_line = item / 128 * {{ tile.rows // 2 }};
float sums[{{ blocks }}][{{ count }}];
UNROLL for (int i = 0; i < {{ blocks * count }}; i++) ((float *)sums)[i] = 0.0f;
{% endmacro %}

{% macro wait_for_stage() %}
wait_for_phase(filled + 8 * stage, parity);
asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
{% endmacro %}

{# Starts block i of sums += a @ tile_b, over 16 values of the sum. a is `tile_a`, or else `fragment`. #}
{% macro multiply(fragment=none) %}
{% set kind = "bf16" if dtype == "bfloat16" else "f16" %}
asm volatile(SM_90A("wgmma.mma_async.sync.aligned.m64n{{ tile.columns }}k16.f32.{{ kind }}.{{ kind }} {{ registers(0, count) }}, "
    {% if fragment %}
    "{{ registers(count + 1, 4) }}, %{{ count }}, 1, 1, 1, {{ 0 if b.along_depth else 1 }};")
    {% else %}
    "%{{ count + 1 }}, %{{ count }}, 1, 1, 1, {{ 0 if a.along_depth else 1 }}, {{ 0 if b.along_depth else 1 }};")
    {% endif %}
    : {% for j in range(count) %}"+f"(sums[i][{{ j }}]){{ ", " if not loop.last }}{% endfor %}

    : "l"(tile_b + k * {{ 2 if b.along_depth else 128 }}),
    {% if fragment %}
    {% for j in range(4) %}"r"({{ fragment }}[{{ j }}]){{ ", " if not loop.last }}{% endfor %});
    {% else %}
    "l"(tile_a + i * 512 + k * {{ 2 if a.along_depth else 128 }}));
    {% endif %}
{% endmacro %}

{# Starts the caller's products, and waits for those started before them. #}
{% macro batch_of_products() %}
asm volatile(SM_90A("wgmma.fence.sync.aligned;") ::: "memory");
{{ caller() }}
asm volatile(SM_90A("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;") ::: "memory");
{% endmacro %}

{% macro registers(first, length) -%}
{ {% for j in range(first, first + length) %}%{{ j }}{{ "," if not loop.last }}{% endfor %} }
{%- endmacro %}

{% macro release_previous_stage() %}
if (step > first_step && lane == 0) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(drained + 8 * (stage ? stage - 1 : {{ tile.stages - 1 }})) : "memory");
}
{% endmacro %}

{% macro stage_sums() %}
asm volatile(SM_90A("wgmma.wait_group.sync.aligned 0;") ::: "memory");
// The compiler must not read the sums before the wait.
UNROLL for (int i = 0; i < {{ blocks * count }}; i++) asm volatile("" : "+f"(((float *)sums)[i]) :: "memory");
asm volatile("bar.sync 1, 256;" ::: "memory"); // The results overwrite stages that the other warps read.
UNROLL for (int i = 0; i < {{ blocks }}; i++) {
  UNROLL for (int j = 0; j < {{ tile.columns // 8 }}; j++) {
    {{ staging.stage_results("(sums[i] + 4 * j)", "first_line + 64 * i + item / 32 % 4 * 16", "8 * j") }}
  }
}
{% endmacro %}
