{# For NVIDIA from sm_80. Each warp keeps 16 rows of its own operands in registers, while the other
   side's two operands stream through two stages of local memory. Scores live only in registers: the
   output takes a running softmax, and the gradients compute the weights again from its denominator.
   A warp owns queries, except for the keys' gradient; so no two groups add to one result. #}
{% set streamed = [queries, gradient] if makes == "keys" else [keys, values] %}
{% set own = [keys, values] if makes == "keys" else [queries, gradient] if makes == "queries" else [queries] %}
{% set stage_bytes = step_lines * (streamed[0].stride + streamed[1].stride) %}
{% set steps = (streamed[0].positions + step_lines - 1) // step_lines %}
{% set exponent_scale = "%rf" % (scale * 1.4426950408889634) %}
{% macro start_of(matrix) %}{{ 0 if matrix is sameas streamed[0] else step_lines * streamed[0].stride }}{% endmacro %}
{% macro zeros(name, blocks) %}
float {{ name }}[{{ blocks }}][4] = { { 0.0f } };
{% endmacro %}

{% macro copy_step(step) %}
{% for matrix in streamed %}
{% set across = 2 * matrix.blocks %}
UNROLL for (int turn = 0; turn < {{ (step_lines * across + group_size - 1) // group_size }}; turn++) {
  const uint nth = turn * {{ group_size }} + item;
  const int line = nth / {{ across }}, vector = nth % {{ across }}, position = {{ step }} * {{ step_lines }} + line;
  if (line >= {{ step_lines }}) break;
  {{ matrix.as_address() }}
  COPY_ASYNC(cg, 16, base + {{ step }} % 2 * {{ stage_bytes }} + {{ start_of(matrix) }} + line * {{ matrix.stride }} + vector * 16, source, inside);
}
{% endfor %}
asm volatile("cp.async.commit_group;" ::: "memory");
{% endmacro %}

{# name[own row][streamed line] = the dot product of the two. #}
{% macro dot_products(name, mine, matrix) %}
{{ zeros(name, stretch // 8) }}
UNROLL for (int k = 0; k < {{ matrix.blocks }}; k++) {
  UNROLL for (int j = 0; j < {{ stretch // 16 }}; j++) {
    uint theirs[4];
    LOAD_FRAGMENT("", theirs, current + {{ start_of(matrix) }} + (first_line + 16 * j + lane / 16 * 8 + lane % 8) * {{ matrix.stride }} + 32 * k + lane / 8 % 2 * 16);
    UNROLL for (int i = 0; i < 2; i++) multiply_{{ dtype }}({{ name }}[2 * j + i], own_{{ mine.name }}[k], theirs + 2 * i);
  }
}
{% endmacro %}

{# to[own row] += the sum of the streamed lines, each times factors[own row][line]. #}
{% macro add_lines(to, factors, matrix) %}
UNROLL for (int j = 0; j < {{ stretch // 16 }}; j++) {
  uint mine[4];
  UNROLL for (int i = 0; i < 4; i++) {
    const float *pair = {{ factors }}[2 * j + i / 2] + i % 2 * 2;
    mine[i] = pack_{{ pair_type }}((float2)(pair[0], pair[1]));
  }
  UNROLL for (int k = 0; k < {{ matrix.blocks }}; k++) {
    uint theirs[4];
    LOAD_FRAGMENT(".trans", theirs, current + {{ start_of(matrix) }} + (first_line + 16 * j + lane % 16) * {{ matrix.stride }} + 32 * k + lane / 16 * 16);
    UNROLL for (int i = 0; i < 2; i++) multiply_{{ dtype }}({{ to }}[2 * k + i], mine, theirs + 2 * i);
  }
}
{% endmacro %}

{# A lane's score [j][i] is in its row number i / 2. #}
{% macro each_score() %}
UNROLL for (int j = 0; j < {{ stretch // 8 }}; j++) {
  UNROLL for (int i = 0; i < 4; i++) {
    const int {{ "key" if makes == "keys" else "query" }} = my_row + i / 2 * 8;
    const int {{ "query" if makes == "keys" else "key" }} = step * {{ step_lines }} + first_line + 8 * j + lane % 4 * 2 + i % 2;
    {{ rules }}
    {{ caller() }}
  }
}
{% endmacro %}

{% macro store(matrix, sums, factor) %}
UNROLL for (int row = 0; row < 2; row++) {
  UNROLL for (int j = 0; j < {{ 2 * matrix.blocks }}; j++) {
    const int position = my_row + 8 * row, vector = 4 * j + lane % 4;
    const float2 pair = (float2)({{ sums }}[j][2 * row], {{ sums }}[j][2 * row + 1]) * {{ factor }};
    {{ matrix.store_pair() }}
  }
}
{% endmacro %}
const uint base = (uint)(size_t)scratch, lane = item_number % 32;
const int sample = group / {{ own_blocks * heads }}, head = group / {{ own_blocks }} % {{ heads }};
const int my_row = group % {{ own_blocks }} * {{ own_rows }} + item / 32 * 16 + lane / 4;
{{ copy_step("0") }}
{% for matrix in own %}
uint own_{{ matrix.name }}[{{ matrix.blocks }}][4];
UNROLL for (int k = 0; k < {{ matrix.blocks }}; k++) {
  UNROLL for (int i = 0; i < 4; i++) {
    const int position = my_row + i % 2 * 8, vector = 8 * k + i / 2 * 4 + lane % 4;
    uint bits;
    {{ matrix.as_pair() }}
    own_{{ matrix.name }}[k][i] = bits;
  }
}
{% endfor %}
{{ zeros("sums", 2 * result.blocks) }}
{% if makes == "output" %}
float peak[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {0.0f, 0.0f};
{% elif makes == "keys" %}
{{ zeros("value_sums", 2 * values.blocks) }}
{% endif %}

_Pragma("unroll 1") for (int step = 0; step < {{ steps }}; step++) {
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
  if (step + 1 < {{ steps }}) {
    {{ copy_step("(step + 1)") }}
  }
  const uint current = base + step % 2 * {{ stage_bytes }};
  _Pragma("unroll 1") for (int first_line = 0; first_line < {{ step_lines }}; first_line += {{ stretch }}) {
    {{ dot_products("scores", own[0], streamed[0]) }}
    {% if makes == "output" %}
    float highest[2] = {-INFINITY, -INFINITY};
    {% call each_score() %}
    scores[j][i] = seen ? scores[j][i] : -INFINITY;
    highest[i / 2] = fmax(highest[i / 2], scores[j][i]);
    {% endcall %}
    UNROLL for (int row = 0; row < 2; row++) {
      ACROSS_ROW(highest[row], fmax(highest[row], other));
      const float raised = fmax(peak[row], highest[row] * {{ exponent_scale }}), shrink = two_to_the(peak[row] - raised);
      peak[row] = raised;
      total[row] *= shrink;
      UNROLL for (int j = 0; j < {{ 4 * result.blocks }}; j++) sums[j / 2][2 * row + j % 2] *= shrink;
    }
    {% call each_score() %}
    const float weight = two_to_the(fma(scores[j][i], {{ exponent_scale }}, -peak[i / 2]));
    total[i / 2] += weight;
    scores[j][i] = weight * kept;
    {% endcall %}
    {{ add_lines("sums", "scores", values) }}
    {% else %}
    {{ dot_products("slopes", own[1], streamed[1]) }}
    {% call each_score() %}
    const float weight = seen ? two_to_the(fma(scores[j][i], {{ exponent_scale }}, -log_total)) : 0.0f;
    slopes[j][i] = weight * (slopes[j][i] * kept - mean);
    scores[j][i] = weight * kept;
    {% endcall %}
    {{ add_lines("sums", "slopes", streamed[0]) }}
    {% if makes == "keys" %}
    {{ add_lines("value_sums", "scores", gradient) }}
    {% endif %}
    {% endif %}
  }
}

{% if makes == "output" %}
float share[2];
UNROLL for (int row = 0; row < 2; row++) {
  ACROSS_ROW(total[row], total[row] + other);
  share[row] = total[row] == 0.0f ? 0.0f : 1.0f / total[row];
  {% if second %}
  if (lane % 4 == 0 && my_row + 8 * row < {{ queries.positions }}) {
    {{ second.pointer }}[(sample * {{ heads }} + head) * {{ queries.positions }} + my_row + 8 * row] = peak[row] + log2(total[row]);
  }
  {% endif %}
}
{{ store(result, "sums", "share[row]") }}
{% else %}
{{ store(result, "sums", "%rf" % scale) }}
{% if second %}
{{ store(second, "value_sums", "1.0f") }}
{% endif %}
{% endif %}
