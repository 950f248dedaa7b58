{# For NVIDIA from sm_80. Each warp keeps 16 rows of its own operands in registers, while the other
   side's two operands stream through two stages of local memory. Scores live only in registers: the
   output takes a running softmax, and the gradients compute the weights again from its denominator.
   A warp owns queries, except for the keys' gradient; so no two groups add to one result.
   Local memory: the stages, in swizzled panels of 64 lines by 64 values; each warp's own 16 lines, through
   which its operands and results pass; and for the keys' gradient, two numbers for each streamed query. #}
{% set streamed = [queries, gradient] if makes == "keys" else [keys, values] %}
{% set own = [keys, values] if makes == "keys" else [queries, gradient] if makes == "queries" else [queries] %}
{% set stretch = tiling.stretch %}
{% set steps = (streamed[0].positions + 63) // 64 %}
{% set exponent_scale = "%rf" % (scale * 1.4426950408889634) %}
{% import "attention_by_warpgroups.cl" if by_warpgroups else "attention_by_warps.cl" as products with context %}
{% macro panels_of(matrix, step) -%}
base + {{ step }} % 2 * {{ tiling.stage_bytes }}{{ " + %d" % (8192 * streamed[0].panels) if matrix is sameas streamed[1] }}
{%- endmacro %}

{# `lines` lines of the matrix from `first` on, by `items` items of which this is number `me`. #}
{% macro each_vector(matrix, first, lines, items, me) %}
{% set across = 2 * matrix.blocks %}
UNROLL for (int turn = 0; turn < {{ (lines * across + items - 1) // items }}; turn++) {
  {% if items % across %}
  const int line = (turn * {{ items }} + {{ me }}) / {{ across }}, vector = (turn * {{ items }} + {{ me }}) % {{ across }};
  {% else %}
  const int line = turn * {{ items // across }} + {{ me }} / {{ across }}, vector = {{ me }} % {{ across }};
  {% endif %}
  const int position = {{ first }} + line;
  if (line >= {{ lines }}) break;
  {{ caller() }}
}
{% endmacro %}

{% macro copy_step(step) %}
{% for matrix in streamed %}
{% call each_vector(matrix, step ~ " * 64", 64, group_size, "item") %}
{{ matrix.as_address() }}
COPY_ASYNC(cg, 16, {{ panels_of(matrix, step) }} + swizzled(line, vector, 64, 8), source, inside);
{% endcall %}
{% endfor %}
{% if makes == "keys" %}
if (item < 64) {
  const int query = {{ step }} * 64 + item;
  {{ statistics }}
  next_statistics = (float2)(mean, log_total);
}
{% endif %}
{% endmacro %}

{# A lane's score [j][i] is in its row number i / 2. #}
{% macro each_score() %}
UNROLL for (int j = 0; j < {{ stretch // 8 }}; j++) {
  UNROLL for (int i = 0; i < 4; i++) {
    const int {{ "key" if makes == "keys" else "query" }} = my_row + i / 2 * 8;
    const int {{ "query" if makes == "keys" else "key" }} = step * 64 + first_line + 8 * j + lane % 4 * 2 + i % 2;
    {{ rules }}
    {{ caller() }}
  }
}
{% endmacro %}

{% macro store(matrix, sums, factor) %}
WARP_MEETS();
UNROLL for (int row = 0; row < 2; row++) {
  UNROLL for (int j = 0; j < {{ 2 * matrix.blocks }}; j++) {
    const float2 pair = (float2)({{ sums }}[j][2 * row], {{ sums }}[j][2 * row + 1]) * {{ factor }};
    *(local uint *)(my_lines + (lane / 4 + 8 * row) * {{ tiling.own_stride }} + 16 * j + lane % 4 * 4) = pack_{{ pair_type }}(pair);
  }
}
WARP_MEETS();
{% call each_vector(matrix, "first_row", 16, 32, "lane") %}
const uint4 bits = *(local uint4 *)(my_lines + line * {{ tiling.own_stride }} + 16 * vector);
{{ matrix.store_bits() }}
{% endcall %}
{% endmacro %}
const uint base = (uint)(size_t)scratch, lane = item_number % 32;
const int sample = group / {{ own_blocks * heads }}, head = group / {{ own_blocks }} % {{ heads }};
{# Under a causal mask, the longest groups start first. #}
const int own_block = {{ "%d - " % (own_blocks - 1) if causal and makes != "keys" }}group % {{ own_blocks }};
const int first_step = {{ "min(own_block, %d)" % (steps - 1) if causal and makes == "keys" else 0 }};
const int end_step = {{ "min(own_block + 1, %d)" % steps if causal and makes != "keys" else steps }};
const int first_row = own_block * 64 + item / 32 * 16, my_row = first_row + lane / 4;
local uchar *my_lines = scratch + {{ 2 * tiling.stage_bytes }} + item / 32 * {{ 16 * tiling.own_stride }};
{% if makes == "keys" %}
local float2 *statistics = (local float2 *)(scratch + {{ 2 * tiling.stage_bytes + 64 * tiling.own_stride }});
float2 next_statistics;
{% endif %}
{{ products.begin() }}
{% for matrix in own %}
{% set beside = 0 if loop.first else 32 * own[0].blocks %}
{% call each_vector(matrix, "first_row", 16, 32, "lane") %}
{{ matrix.as_address() }}
COPY_ASYNC(cg, 16, (uint)(size_t)my_lines + line * {{ tiling.own_stride }} + {{ beside }} + 16 * vector, source, inside);
{% endcall %}
{% endfor %}
{{ copy_step("first_step") }}
{% if makes == "queries" %}
float2 statistics[2];
UNROLL for (int row = 0; row < 2; row++) {
  const int query = my_row + 8 * row;
  {{ statistics }}
  statistics[row] = (float2)(mean, log_total);
}
{% endif %}
asm volatile("cp.async.wait_all;" ::: "memory");
WARP_MEETS();
{% for matrix in own %}
uint own_{{ matrix.name }}[{{ matrix.blocks }}][4];
UNROLL for (int k = 0; k < {{ matrix.blocks }}; k++) {
  LOAD_FRAGMENT("", own_{{ matrix.name }}[k], (uint)(size_t)my_lines + lane % 16 * {{ tiling.own_stride }} + {{ 0 if loop.first else 32 * own[0].blocks }} + 32 * k + lane / 16 * 16);
}
{% endfor %}
float sums[{{ 2 * result.blocks }}][4] = { { 0.0f } };
{% if makes == "output" %}
float peak[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {0.0f, 0.0f};
{% elif makes == "keys" %}
float value_sums[{{ 2 * values.blocks }}][4] = { { 0.0f } };
{% endif %}

_Pragma("unroll 1") for (int step = first_step; step < end_step; step++) {
  asm volatile("cp.async.wait_all;" ::: "memory");
  {{ products.after_copies() }}
  {% if makes == "keys" %}
  if (item < 64) statistics[step % 2 * 64 + item] = next_statistics;
  {% endif %}
  barrier(CLK_LOCAL_MEM_FENCE);
  if (step + 1 < end_step) {
    {{ copy_step("(step + 1)") }}
  }
  const int lines = {{ "min(64, %d - step * 64)" % streamed[0].positions if streamed[0].positions % 64 else 64 }};
  _Pragma("unroll 1") for (int first_line = 0; first_line < lines; first_line += {{ stretch }}) {
    {% for matrix in streamed %}
    const uint lines_of_{{ matrix.name }} = {{ panels_of(matrix, "step") }} + 128 * first_line;
    {% endfor %}
    {% if makes == "output" %}
    {{ products.dot_products({"scores": (queries, keys)}) }}
    float highest[2] = {-INFINITY, -INFINITY};
    {% call each_score() %}
    scores[j][i] = seen ? scores[j][i] : -INFINITY;
    highest[i / 2] = fmax(highest[i / 2], scores[j][i]);
    {% endcall %}
    UNROLL for (int row = 0; row < 2; row++) {
      ACROSS_ROW(highest[row], fmax(highest[row], other));
      const float raised = fmax(peak[row], highest[row] * {{ exponent_scale }}), shrink = quick_exp2(peak[row] - raised);
      peak[row] = raised;
      total[row] *= shrink;
      UNROLL for (int j = 0; j < {{ 4 * result.blocks }}; j++) sums[j / 2][2 * row + j % 2] *= shrink;
    }
    {% call each_score() %}
    const float weight = quick_exp2(fma(scores[j][i], {{ exponent_scale }}, -peak[i / 2]));
    total[i / 2] += weight;
    scores[j][i] = weight * kept;
    {% endcall %}
    {{ products.add_lines({"sums": ("scores", values)}) }}
    {% else %}
    {{ products.dot_products({"scores": (own[0], streamed[0]), "slopes": (own[1], streamed[1])}) }}
    {% call each_score() %}
    const float2 of_query = statistics[{{ "i / 2" if makes == "queries" else "step % 2 * 64 + first_line + 8 * j + lane % 4 * 2 + i % 2" }}];
    const float mean = of_query.x, log_total = of_query.y;
    const float weight = seen ? quick_exp2(fma(scores[j][i], {{ exponent_scale }}, -log_total)) : 0.0f;
    slopes[j][i] = weight * (slopes[j][i] * kept - mean);
    scores[j][i] = weight * kept;
    {% endcall %}
    {{ products.add_lines({"sums": ("slopes", queries), "value_sums": ("scores", gradient)} if makes == "keys" else {"sums": ("slopes", keys)}) }}
    {% endif %}
  }
}

{% if makes == "output" %}
float share[2];
UNROLL for (int row = 0; row < 2; row++) {
  ACROSS_ROW(total[row], total[row] + other);
  share[row] = total[row] == 0.0f ? 0.0f : 1.0f / total[row];
  {% if log_totals %}
  if (lane % 4 == 0 && my_row + 8 * row < {{ queries.positions }}) {
    {{ log_totals }}[(sample * {{ heads }} + head) * {{ queries.positions }} + my_row + 8 * row] = peak[row] + log2(total[row]);
  }
  {% endif %}
}
{{ store(result, "sums", "share[row]") }}
{% else %}
{{ store(result, "sums", "%rf" % scale) }}
{% if second is defined %}
{{ store(second, "value_sums", "1.0f") }}
{% endif %}
{% endif %}
