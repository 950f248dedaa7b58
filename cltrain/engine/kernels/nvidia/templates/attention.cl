{# For NVIDIA from sm_80. Each warp has 16 rows of its own operands, while the other side's two operands stream
   through stages of local memory. Scores live only in registers: the output takes a running softmax, and the
   gradients compute the weights again from its peak and its denominator.
   A warp owns queries, except for the keys' gradient; so no two groups add to one result.
   Local memory, in swizzled panels of 64 values a line: the stages, and each warpgroup's own 64 lines, through
   which its results pass too. Then, for the keys' gradient, three numbers for each streamed query. #}
{% set streamed = [queries, gradient] if makes == "keys" else [keys, values] %}
{% set own = [keys, values] if makes == "keys" else [queries, gradient] if makes == "queries" else [queries] %}
{% set stretch, lines = tiling.stretch, tiling.lines %}
{% set steps = (streamed[0].positions + lines - 1) // lines %}
{% set exponent_scale = "%rf" % (scale * 1.4426950408889634) %}
{# The driver does not drop a factor of 1. #}
{% set times_kept = " * kept" if drops else "" %}
{% set per_query = ("mean", "peak", "log_total") %}
{# A causal mask hides the last turns, so the keys take the queries backwards. #}
{% macro step_of(turn) %}({{ "%d - (%s)" % (steps - 1, turn) if makes == "keys" else turn }}){% endmacro %}
{% macro panels_of(matrix, stage) -%}
base + {{ stage }} * {{ tiling.stage_bytes }}{{ " + %d" % (128 * lines * streamed[0].panels) if matrix is sameas streamed[1] }}
{%- endmacro %}
{% macro own_panels(matrix, warpgroup="warpgroup") -%}
base + {{ tiling.stages * tiling.stage_bytes }} + {{ warpgroup }} * {{ tiling.own_bytes }}{{ " + %d" % (8192 * own[0].panels) if matrix is not sameas own[0] }}
{%- endmacro %}

{# `lines` lines of the matrix from `first` on, by `items` items of which this is number `me`. #}
{% macro each_vector(matrix, first, lines, items, me) %}
{% set across = 2 * matrix.blocks %}
UNROLL for (int part = 0; part < {{ (lines * across + items - 1) // items }}; part++) {
  {% if items % across %}
  const int line = (part * {{ items }} + {{ me }}) / {{ across }}, vector = (part * {{ items }} + {{ me }}) % {{ across }};
  {% else %}
  const int line = part * {{ items // across }} + {{ me }} / {{ across }}, vector = {{ me }} % {{ across }};
  {% endif %}
  const int position = {{ first }} + line;
  if (line >= {{ lines }}) break;
  {{ caller() }}
}
{% endmacro %}
{% import "attention_by_warpgroups.cl" if tiling.by_warpgroups else "attention_by_warps.cl" as products with context %}

{% macro read_statistics(query, to) %}
{
  const int query = {{ query }};
  {{ statistics }}
  {% for name in per_query %}
  {{ to }}[{{ loop.index0 }}] = {{ name }};
  {% endfor %}
}
{% endmacro %}

{# A lane's score [j][i] is in its row number i / 2. #}
{% macro each_score() %}
UNROLL for (int j = 0; j < {{ stretch // 8 }}; j++) {
  UNROLL for (int i = 0; i < 4; i++) {
    const int {{ "key" if makes == "keys" else "query" }} = my_row + i / 2 * 8;
    const int {{ "query" if makes == "keys" else "key" }} = first_position + 8 * j + lane % 4 * 2 + i % 2;
    {{ rules }}
    {{ caller() }}
  }
}
{% endmacro %}

{% macro hide_scores() %}
{% set on_diagonal = "first_position < 64 * own_block + 63" if makes == "keys" else "first_position + %d > 64 * own_block" % (stretch - 1) %}
if ({{ "true" if masked else on_diagonal if causal else "false" }}{{ " || first_position + %d > %d" % (stretch, streamed[0].positions) if streamed[0].positions % stretch }}) {
  {% call each_score() %}
  scores[j][i] = seen ? scores[j][i] : -INFINITY;
  {% endcall %}
}
{% endmacro %}

{% macro store(matrix, sums, factor) %}
WARP_MEETS();
UNROLL for (int row = 0; row < 2; row++) {
  UNROLL for (int j = 0; j < {{ 2 * matrix.blocks }}; j++) {
    const float2 pair = (float2)({{ sums }}[j][2 * row], {{ sums }}[j][2 * row + 1]) * {{ factor }};
    *(local uint *)(own_lines + swizzled(first_own + lane / 4 + 8 * row, j, 64, 8) + lane % 4 * 4) = pack_{{ pair_type }}(pair);
  }
}
WARP_MEETS();
{% call each_vector(matrix, "first_row", 16, 32, "lane") %}
const uint4 bits = *(local uint4 *)(own_lines + swizzled(first_own + line, vector, 64, 8));
{{ matrix.store_bits() }}
{% endcall %}
{% endmacro %}
const uint base = (uint)(size_t)scratch, lane = item_number % 32, member = item_number % 128;
const uint warpgroup = {{ "same_in_warp(item / 128)" if tiling.warpgroups > 1 else 0 }};
// The longest groups of a band of heads start first.
const int pair = group / {{ band * own_groups }} * {{ band }} + group % {{ band }}, sample = pair / {{ heads }}, head = pair % {{ heads }};
const int first_block = ({{ "%d - " % (own_groups - 1) if causal and makes != "keys" }}group / {{ band }} % {{ own_groups }}) * {{ tiling.warpgroups }}, own_block = first_block + warpgroup;
{% set diagonal = "min(own_block / %d, %d)" % (lines // 64, steps - 1) %}
const int turns = {{ steps if not causal else "%d - %s" % (steps, diagonal) if makes == "keys" else diagonal ~ " + 1" }};
const int first_own = member / 32 * 16, first_row = own_block * 64 + first_own, my_row = first_row + lane / 4;
local uchar *own_lines = scratch + {{ tiling.stages * tiling.stage_bytes }} + warpgroup * {{ tiling.own_bytes }};
{% if makes == "keys" %}
local float *statistics = (local float *)(scratch + {{ tiling.panel_bytes }}) + warpgroup * {{ 6 * lines }};
float next_statistics[3];
if (member < {{ lines }}) {{ read_statistics("%s * %d + member" % (step_of(0), lines), "next_statistics") }}
{% elif makes == "queries" %}
float statistics[2][3];
UNROLL for (int row = 0; row < 2; row++) {{ read_statistics("my_row + 8 * row", "statistics[row]") }}
{% endif %}
{{ products.begin() }}
float sums[{{ 2 * result.blocks }}][4] = { { 0.0f } };
{% if makes == "output" %}
float peak[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {0.0f, 0.0f};
{% elif makes == "keys" %}
float value_sums[{{ 2 * values.blocks }}][4] = { { 0.0f } };
{% endif %}

_Pragma("unroll 1") for (int turn = 0; turn < turns; turn++) {
  const uint step = {{ step_of("turn") }}, stage = (uint)turn % {{ tiling.stages }};
  {% if makes == "keys" %}
  local float *of_step = statistics + turn % 2 * {{ 3 * lines }};
  if (member < {{ lines }}) {
    UNROLL for (int i = 0; i < 3; i++) of_step[i * {{ lines }} + member] = next_statistics[i];
    if (turn + 1 < turns) {{ read_statistics("(step - 1) * %d + member" % lines, "next_statistics") }}
  }
  {% endif %}
  {{ products.begin_turn() }}
  const int lines = {{ "min(%d, %d - (int)step * %d)" % (lines, streamed[0].positions, lines) if streamed[0].positions % lines and stretch < lines else lines }};
  _Pragma("unroll 1") for (int first_line = 0; first_line < lines; first_line += {{ stretch }}) {
    const int first_position = step * {{ lines }} + first_line;
    {% for matrix in streamed %}
    const uint lines_of_{{ matrix.name }} = {{ panels_of(matrix, "stage") }} + 128 * first_line;
    {% endfor %}
    {% if makes == "output" %}
    {{ products.dot_products({"scores": (queries, keys)}) }}
    {{ hide_scores() }}
    float highest[2] = {-INFINITY, -INFINITY};
    {% call each_score() %}
    highest[i / 2] = fmax(highest[i / 2], scores[j][i]);
    {% endcall %}
    // The peak may lag a little behind the highest score, so that most turns rescale nothing.
    if (any_in_warp(fmax(highest[0] * {{ exponent_scale }} - peak[0], highest[1] * {{ exponent_scale }} - peak[1]) > 5.0f)) {
      UNROLL for (int row = 0; row < 2; row++) {
        ACROSS_ROW(highest[row], fmax(highest[row], other));
        const float raised = fmax(peak[row], highest[row] * {{ exponent_scale }}), shrink = quick_exp2(peak[row] - raised);
        peak[row] = raised;
        total[row] *= shrink;
        UNROLL for (int j = 0; j < {{ 4 * result.blocks }}; j++) sums[j / 2][2 * row + j % 2] *= shrink;
      }
    }
    {% call each_score() %}
    const float weight = quick_exp2(fma(scores[j][i], {{ exponent_scale }}, -peak[i / 2]));
    total[i / 2] += weight;
    scores[j][i] = weight{{ times_kept }};
    {% endcall %}
    {{ products.add_lines({"sums": ("scores", values)}) }}
    {% else %}
    {{ products.dot_products({"scores": (own[0], streamed[0]), "slopes": (own[1], streamed[1])}) }}
    {{ hide_scores() }}
    {% call each_score() %}
    {% for name in per_query %}
    {% if makes == "keys" %}
    const float2 two_of_{{ name }} = ((local float2 *)(of_step + {{ loop.index0 * lines }} + first_line + 8 * j))[lane % 4];
    const float {{ name }} = i % 2 ? two_of_{{ name }}.y : two_of_{{ name }}.x;
    {% else %}
    const float {{ name }} = statistics[i / 2][{{ loop.index0 }}];
    {% endif %}
    {% endfor %}
    const float weight = quick_exp2(fma(scores[j][i], {{ exponent_scale }}, -peak) - log_total);
    slopes[j][i] = weight * (slopes[j][i]{{ times_kept }} - mean);
    scores[j][i] = weight{{ times_kept }};
    {% endcall %}
    {{ products.add_lines({"sums": ("slopes", queries), "value_sums": ("scores", gradient)} if makes == "keys" else {"sums": ("slopes", keys)}) }}
    {% endif %}
  }
  {{ products.end_turn() }}
}

{{ products.end() }}
{% if makes == "output" %}
float share[2];
UNROLL for (int row = 0; row < 2; row++) {
  ACROSS_ROW(total[row], total[row] + other);
  share[row] = total[row] == 0.0f ? 0.0f : 1.0f / total[row];
  {% if saved %}
  if (lane % 4 == 0 && my_row + 8 * row < {{ queries.positions }}) {
    const int at = pair * {{ queries.positions }} + my_row + 8 * row;
    {{ saved.peaks }}[at] = peak[row];
    {{ saved.log_totals }}[at] = total[row] == 0.0f ? 0.0f : log2(total[row]);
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
