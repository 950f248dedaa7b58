{# For CPU drivers. A group is one item, and takes one block of a head's queries, with a running softmax.
   cpu_attention.cl describes the arrays. #}
{% import "cpu_attention.cl" as parts with context %}
{% set vector = parts.vector %}
const int sample = group / {{ groups_per_head * heads }}, head = group / {{ groups_per_head }} % {{ heads }};
const int first_query = group % {{ groups_per_head }} * {{ tiling.queries }};
{{ parts.array("own_queries", queries.features, tiling.queries) }}
{{ parts.array("packed_keys", tiling.keys, keys.padded) }}
{{ parts.array("packed_values", tiling.keys, values.padded) }}
{{ parts.array("sums", values.features, tiling.queries, zeroed=True) }}
{{ vector }} scores[{{ tiling.keys * tiling.vectors }}], peak[{{ tiling.vectors }}], total[{{ tiling.vectors }}];
UNROLL for (int v = 0; v < {{ tiling.vectors }}; v++) peak[v] = -FLT_MAX, total[v] = 0.0f;
{{ parts.load_transposed(queries, "own_queries", parts.exponent_scale) }}

{% call parts.each_step() %}
{{ parts.dot_products("scores", keys, "packed_keys", "own_queries") }}
{{ vector }} shrink[{{ tiling.vectors }}], added[{{ tiling.vectors }}];
UNROLL for (int v = 0; v < {{ tiling.vectors }}; v++) shrink[v] = peak[v], added[v] = 0.0f;
{% call parts.each_score() %}
scores[at] = select(({{ vector }})(-INFINITY), scores[at], seen);
peak[v] = select(peak[v], scores[at], scores[at] > peak[v]);
{% endcall %}
{% call parts.each_score() %}
const {{ vector }} weight = small_exp2(scores[at] - peak[v]);
added[v] += weight;
scores[at] = weight * kept;
{% endcall %}
UNROLL for (int v = 0; v < {{ tiling.vectors }}; v++) {
  shrink[v] = small_exp2(shrink[v] - peak[v]);
  total[v] = total[v] * shrink[v] + added[v];
}
{% call(sum, place, v) parts.multiply("sums", "packed_values", 1, values.padded, "(float *)scores", values.features, tiling.queries, "key_count") %}
{{ place }} = {{ place }} * shrink[{{ v }}] + {{ sum }};
{% endcall %}
{% endcall %}

{{ parts.array("share", 1, tiling.queries) }}
UNROLL for (int v = 0; v < {{ tiling.vectors }}; v++) {
  (({{ vector }} *)share)[v] = select(1.0f / total[v], ({{ vector }})(0.0f), total[v] == 0.0f);
}
{% if output %}
{{ parts.store_transposed(output, "sums", "share[line + i]") }}
{% endif %}
{% for name, pointer in saved.items() %}
{{ parts.array(name, 1, tiling.queries) }}
UNROLL for (int v = 0; v < {{ tiling.vectors }}; v++) (({{ vector }} *){{ name }})[v] = {{ "peak[v]" if name == "peaks" else "log2(total[v])" }};
for (int line = 0; line < min({{ tiling.queries }}, {{ queries.positions }} - first_query); line++) {
  {{ pointer }}[(sample * {{ heads }} + head) * {{ queries.positions }} + first_query + line] = {{ name }}[line];
}
{% endfor %}
