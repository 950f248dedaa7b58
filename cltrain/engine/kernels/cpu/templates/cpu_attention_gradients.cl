{# For CPU drivers. A group is one item, and takes one part of a head's blocks of queries. It computes the
   weights again from the softmax's denominator, and from them all three gradients. Each part has its own
   sums for the keys and the values, so no two groups add to one result.
   cpu_attention.cl describes the arrays. #}
{% import "cpu_attention.cl" as parts with context %}
{% set vector = parts.vector %}

{# Adds `factors` x the block's `lines` to the step's keys of a result. #}
{% macro add_to(result, factors, lines, factor) %}
{% call(sum, place, v) parts.multiply("step_sums", "(float *)" ~ factors, tiling.queries, 1, lines, "key_count", result.padded, tiling.queries) %}
{{ place }} = {{ sum }};
{% endcall %}
{% call parts.each_run(result, "step_sums", "first_key", "key_count") %}
{{ result.store("*in_array * " ~ factor, adding=True) }}
{% endcall %}
{% endmacro %}
const int sample = group / {{ groups_per_head * heads }}, head = group / {{ groups_per_head }} % {{ heads }}, part = group % {{ groups_per_head }};
{% for result in (by_keys, by_values) if result %}
for (int position = 0; position < {{ result.positions }}; position++) {
  for (int run = 0; run < {{ result.features // result.run }}; run++) {
    {{ result.store("0.0f") }}
  }
}
{% endfor %}

// Parts take blocks in turns, which shares out the work under a causal mask too.
for (int first_query = part * {{ tiling.queries }}; first_query < {{ queries.positions }}; first_query += {{ groups_per_head * tiling.queries }}) {
  {{ parts.array("own_queries", queries.features, tiling.queries) }}
  {{ parts.array("own_gradient", gradient.features, tiling.queries) }}
  {{ parts.array("packed_queries", tiling.queries, queries.padded) }}
  {{ parts.array("packed_gradient", tiling.queries, gradient.padded) }}
  {{ parts.array("packed_keys", tiling.keys, keys.padded) }}
  {{ parts.array("packed_values", tiling.keys, values.padded) }}
  {{ parts.array("step_sums", tiling.keys, [keys.padded, values.padded] | max) }}
  {{ parts.array("query_sums", queries.features, tiling.queries, zeroed=True) }}
  {{ vector }} weights[{{ tiling.keys * tiling.vectors }}], slopes[{{ tiling.keys * tiling.vectors }}];
  {{ vector }} means[{{ tiling.vectors }}], peaks[{{ tiling.vectors }}], log_totals[{{ tiling.vectors }}];
  {{ parts.load_transposed(queries, "own_queries", parts.exponent_scale) }}
  {{ parts.load_transposed(gradient, "own_gradient", "1.0f") }}
  {{ parts.pack(queries, "packed_queries", "first_query", tiling.queries) }}
  {{ parts.pack(gradient, "packed_gradient", "first_query", tiling.queries) }}
  for (int v = 0; v < {{ tiling.vectors }}; v++) {
    const int query_vector = (uint)first_query / {{ parts.width }} + v;
    {{ statistics }}
    means[v] = mean, peaks[v] = peak, log_totals[v] = log_total;
  }

  {% call parts.each_step() %}
  {{ parts.dot_products("weights", keys, "packed_keys", "own_queries") }}
  {{ parts.dot_products("slopes", values, "packed_values", "own_gradient") }}
  {% call parts.each_score() %}
  const {{ vector }} weight = select(({{ vector }})(0.0f), small_exp2(weights[at] - peaks[v] - log_totals[v]), seen);
  slopes[at] = weight * (slopes[at] * kept - means[v]);
  weights[at] = weight * kept;
  {% endcall %}
  {% if by_values %}
  {{ add_to(by_values, "weights", "packed_gradient", "1.0f") }}
  {% endif %}
  {% if by_keys %}
  {{ add_to(by_keys, "slopes", "packed_queries", "%rf" % scale) }}
  {% endif %}
  {% if by_queries %}
  {% call(sum, place, v) parts.multiply("query_sums", "packed_keys", 1, keys.padded, "(float *)slopes", keys.features, tiling.queries, "key_count") %}
  {{ place }} += {{ sum }};
  {% endcall %}
  {% endif %}
  {% endcall %}
  {% if by_queries %}
  {{ parts.store_transposed(by_queries, "query_sums", "%rf" % scale) }}
  {% endif %}
}
