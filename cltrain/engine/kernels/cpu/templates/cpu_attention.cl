{# The parts that attention's two kernels for CPU drivers share. One item takes a block of queries at a
   time, and the keys in steps, so that the scores stay in cache.
   The lanes of a vector are queries: arrays are [key][query] or [feature][query], and a softmax needs no
   sum across lanes. Keys and values are [key][feature]. Features are padded with zeros to whole vectors.
   Scores are scaled to be exponents of 2. #}
{% import "register_blocks.cl" as blocks with context %}
{% set width, vector = blocks.width, blocks.vector %}
{% set exponent_scale = "%rf" % (scale * 1.4426950408889634) %}

{# `first_key` and `key_count`, which is whole register blocks and so may reach past the last key. #}
{% macro each_step() %}
const int end_key = {{ "min(first_query + %d, %d)" % (tiling.queries, keys.positions) if causal else keys.positions }};
for (int first_key = 0; first_key < end_key; first_key += {{ tiling.keys }}) {
  const int key_count = min({{ tiling.keys }}, (end_key - first_key + {{ tiling.block_rows - 1 }}) / {{ tiling.block_rows }} * {{ tiling.block_rows }});
  {{ pack(keys, "packed_keys", "first_key", "key_count") }}
  {{ pack(values, "packed_values", "first_key", "key_count") }}
  {{ caller() }}
}
{% endmacro %}

{# `query_vector` counts in the whole sequence, `v` in the block, and `at` in an array of scores. #}
{% macro each_score() %}
for (int line = 0; line < key_count; line++) {
  UNROLL for (int v = 0; v < {{ tiling.vectors }}; v++) {
    const int key = first_key + line, query_vector = (uint)first_query / {{ width }} + v, at = line * {{ tiling.vectors }} + v;
    {{ rules }}
    {{ caller() }}
  }
}
{% endmacro %}

{# `run` is the features at `position` that `in_array` points to, in an array of [position][feature]. #}
{% macro each_run(matrix, array, first, count) %}
for (int line = 0; line < {{ count }}; line++) {
  UNROLL for (int run = 0; run < {{ matrix.padded // matrix.run }}; run++) {
    const int position = {{ first }} + line;
    {{ matrix.run_type }} *in_array = ({{ matrix.run_type }} *)({{ array }} + line * {{ matrix.padded }}) + run;
    {{ caller() }}
  }
}
{% endmacro %}

{% macro pack(matrix, array, first, count) %}
{% call each_run(matrix, array, first, count) %}
{{ matrix.load() }}
*in_array = value;
{% endcall %}
{% endmacro %}

{# `in_array(i)` points to feature i of `run`, for the queries from `line` on, in an array of [feature][query]. #}
{% macro each_square(matrix, array) %}
{% macro in_array(i) %}({{ matrix.run_type }} *)({{ array }} + (run * {{ matrix.run }} + {{ i }}) * {{ tiling.queries }} + line){% endmacro %}
for (int line = 0; line < {{ tiling.queries }}; line += {{ matrix.run }}) {
  for (int run = 0; run < {{ matrix.features // matrix.run }}; run++) {
    {{ matrix.run_type }} square[{{ matrix.run }}];
    {{ caller(in_array) }}
  }
}
{% endmacro %}

{% macro load_transposed(matrix, array, factor) %}
{% call(in_array) each_square(matrix, array) %}
UNROLL for (int i = 0; i < {{ matrix.run }}; i++) {
  const int position = first_query + line + i;
  {{ matrix.load() }}
  square[i] = value * {{ factor }};
}
{{ blocks.transpose_square(matrix.run) }}
UNROLL for (int i = 0; i < {{ matrix.run }}; i++) *{{ in_array("i") }} = square[i];
{% endcall %}
{% endmacro %}

{# `factor` is C for that of the query `line + i`. #}
{% macro store_transposed(matrix, array, factor) %}
{% call(in_array) each_square(matrix, array) %}
UNROLL for (int i = 0; i < {{ matrix.run }}; i++) square[i] = *{{ in_array("i") }};
{{ blocks.transpose_square(matrix.run) }}
UNROLL for (int i = 0; i < {{ matrix.run }}; i++) {
  const int position = first_query + line + i;
  {{ matrix.store("square[i] * " ~ factor) }}
}
{% endcall %}
{% endmacro %}

{# left x right, where right is [depth][columns]. The caller gets C for a vector of the product, for its place
   in `to`, and for which vector of a row it is. Rows that are counted at run time are whole blocks. #}
{% macro multiply(to, left, row_stride, k_stride, right, rows, columns, depth) %}
{% set vectors, most, store = tiling.block_vectors(columns), tiling.block_rows, caller %}
{% set rest = rows % most if rows is integer else 0 %}
for (int column = 0; column < {{ columns // width }}; column += {{ vectors }}) {
  {% for start, end, block_rows in ((0, rows - rest if rest else rows, most), (rows - rest if rest else 0, rows, rest)) if block_rows %}
  for (int row = {{ start }}; row < {{ end }}; row += {{ block_rows }}) {
    {% call blocks.product(left, row_stride, k_stride, "%s + column * %d" % (right, width), columns // width, depth, block_rows, vectors) %}
    {{ store("block[i][j]", "((%s *)%s)[(row + i) * %d + column + j]" % (vector, to, columns // width), "column + j") }}
    {% endcall %}
  }
  {% endfor %}
}
{% endmacro %}

{# to[key][query] = the dot products of the step's `packed` lines with the block's `transposed` ones. #}
{% macro dot_products(to, matrix, packed, transposed) %}
{% call(sum, place, v) multiply(to, packed, matrix.padded, 1, transposed, "key_count", tiling.queries, matrix.features) %}
{{ place }} = {{ sum }};
{% endcall %}
{% endmacro %}

{# Declares an array of floats, set to 0 with `zeroed`. #}
{% macro array(name, rows, columns, zeroed=False) %}
float {{ name }}[{{ rows * columns }}] ALIGNED;
{% if zeroed %}
for (int i = 0; i < {{ rows * columns // width }}; i++) (({{ vector }} *){{ name }})[i] = 0.0f;
{% endif %}
{% endmacro %}
