{# For any GPU. A group owns a block of one head's positions, and the other side's positions stream past it
   in passes. A pass takes its scores into registers, turns them into weights, and hands those through local
   memory to a product with the streamed lines. The output keeps a running softmax, and the gradients compute
   the weights again, from scores with the same bits. A group owns queries, except for the keys' and values'
   gradients; so no two groups add to one result. #}
{% import "local_products.cl" as products with context %}
{% set block = tiling.scores %}
{% set rows, columns = block.tile %}
{% set exponent_scale = "%rf" % (scale * 1.4426950408889634) %}
{% set each_row = "UNROLL for (int i = 0; i < %d; i++)" % block.rows %}
{% set each_column = "UNROLL for (int j = 0; j < %d; j++)" % block.columns %}
{% set run = products.vector(block.row_run) %}

{% macro each_score() %}
{% set by_row = each_row, "first_row + " ~ products.row_of(block, "i") %}
{% set by_column = each_column, "first_column + " ~ products.column_of(block, "j") %}
{% set outer, inner = (by_column, by_row) if makes == "keys" else (by_row, by_column) %}
{{ outer[0] }} {
  const int query = {{ outer[1] }};
  {{ statistics }}
  {{ inner[0] }} {
    const int key = {{ inner[1] }};
    {{ rules }}
    {{ caller() }}
  }
}
{% endmacro %}

{# Stores the item's value for each of its rows `i`, in a line of local memory. #}
{% macro share_rows(line, value) %}
UNROLL for (int i = 0; i < {{ block.rows }}; i += {{ block.row_run }}) {
  *(local {{ run }} *)({{ line }} + {{ products.row_of(block, "i") }}) = ({{ run }})({% for n in range(block.row_run) %}{{ value % ("i + %d" % n) }}{{ ", " if not loop.last }}{% endfor %});
}
{% endmacro %}

{# Gives all items of a row the same `values[i]`, folded in a fixed order from `start`. #}
{% macro across_rows(values, start, fold) %}
{{ share_rows("exchange + across * %d" % rows, values ~ "[%s]") }}
barrier(CLK_LOCAL_MEM_FENCE);
{{ each_row }} {{ values }}[i] = {{ start }};
_Pragma("unroll 4") for (int n = 0; n < {{ block.across }}; n++) {
  float other[{{ block.rows }}];
  {{ products.read_runs("other", "exchange + n * %d" % rows, block.rows, block.row_run, block.down, "down") }}
  {{ each_row }} {{ values }}[i] = {{ fold }};
}
{% endmacro %}

{% macro dot_products(name) %}
{{ products.declare(name, block) }}
{{ products.multiply(name, block, dots[name].operands, "weights", "0", dots[name].steps) }}
{% endmacro %}

{# The weights' lines are skewed, so that neighbours across write to different banks. #}
{% macro add_lines(name, factors) %}
{% macro held(step, k) -%}
weights + ({{ step }} - first_step) * {{ tiling.line_depth * rows + tiling.line_depth // 4 * 8 }} + {{ k }} * {{ rows }} + {{ k }} / 4 * 8
{%- endmacro %}
{{ each_column }} {
  const int line = {{ products.column_of(block, "j") }};
  {{ share_rows("weights + line * %d + line / 4 * 8" % rows, factors ~ "[%s][j]") }}
}
{{ products.multiply(name ~ "_sums", results[name].block, results[name].operands, "weights + %d" % tiling.weight_floats, "first_step", "end_step", held) }}
{% endmacro %}
{# Under a causal mask, the longest groups start first. #}
const int batch = group / {{ own_blocks }}, first_row = ({{ "%d - " % (own_blocks - 1) if causal and makes != "keys" }}group % {{ own_blocks }}) * {{ rows }};
const int first_pass = {{ "first_row / %d" % columns if causal and makes == "keys" else 0 }};
const int end_column = {{ "min(first_row + %d, %d)" % (rows, streamed) if causal and makes != "keys" else streamed }};
{{ products.place_item(block) }}
local float *weights = (local float *)scratch;
{% for name, result in results.items() %}
{{ products.declare(name ~ "_sums", result.block) }}
{% endfor %}
{% if makes == "output" %}
local float *exchange = weights + {{ tiling.stages_end }};
float peaks[{{ block.rows }}], totals[{{ block.rows }}];
{{ each_row }} peaks[i] = -FLT_MAX, totals[i] = 0.0f;
{% endif %}

_Pragma("unroll 1") for (int first_column = first_pass * {{ columns }}; first_column < end_column; first_column += {{ columns }}) {
  const int first_step = first_column / {{ tiling.line_depth }};
  const int end_step = (min(first_column + {{ columns }}, end_column) + {{ tiling.line_depth - 1 }}) / {{ tiling.line_depth }};
  {{ dot_products("scores") }}
  {% if makes == "output" %}
  float highest[{{ block.rows }}];
  {{ each_row }} highest[i] = -FLT_MAX;
  {% call each_score() %}
  scores[i][j] = seen ? scores[i][j] : -INFINITY;
  highest[i] = fmax(highest[i], scores[i][j]);
  {% endcall %}
  {{ across_rows("highest", "peaks[i]", "fmax(highest[i], other[i])") }}
  {{ each_row }} {
    const float shrink = exp2((peaks[i] - highest[i]) * {{ exponent_scale }});
    peaks[i] = highest[i];
    totals[i] *= shrink;
    {% for result in results.values() %}
    UNROLL for (int j = 0; j < {{ result.block.columns }}; j++) output_sums[i][j] *= shrink;
    {% endfor %}
  }
  {% call each_score() %}
  const float weight = exp2((scores[i][j] - peaks[i]) * {{ exponent_scale }});
  totals[i] += weight;
  scores[i][j] = weight * kept;
  {% endcall %}
  {% else %}
  {% if "slopes" in dots %}
  {{ dot_products("slopes") }}
  {% endif %}
  {% call each_score() %}
  const float weight = exp2(seen ? (scores[i][j] - peak) * {{ exponent_scale }} - log_total : -INFINITY);
  {% if "slopes" in dots %}
  slopes[i][j] = weight * (slopes[i][j] * kept - mean);
  {% endif %}
  scores[i][j] = weight * kept;
  {% endcall %}
  {% endif %}
  {% for name in results %}
  {{ add_lines(name, "scores" if name in ("output", "values") else "slopes") }}
  {% else %}
  barrier(CLK_LOCAL_MEM_FENCE);
  {% endfor %}
}

{% if makes == "output" %}
{{ across_rows("totals", "0.0f", "totals[i] + other[i]") }}
{% endif %}
{{ each_row }} {
  const int row = first_row + {{ products.row_of(block, "i") }};
  {% if makes == "output" %}
  const float share = totals[i] == 0.0f ? 0.0f : 1.0f / totals[i];
  {% for name, pointer in saved.items() %}
  if (across == 0 && row < {{ own }}) {{ pointer }}[batch * {{ own }} + row] = {{ "peaks[i]" if name == "peaks" else "log2(totals[i])" }};
  {% endfor %}
  {% endif %}
  {% for name, result in results.items() %}
  UNROLL for (int j = 0; j < {{ result.block.columns }}; j += {{ result.width }}) {
    const int vector = {{ products.column_of(result.block, "j") }} / {{ result.width }};
    const {{ products.vector(result.width) }} value = ({{ products.vector(result.width) }})({% for n in range(result.width) %}{{ name }}_sums[i][j + {{ n }}]{{ ", " if not loop.last }}{% endfor %}){{ {"output": " * share", "values": ""}.get(name, " * %rf" % scale) }};
    if ({{ result.inside }}) {
      {{ result.store }}
    }
  }
  {% endfor %}
}
