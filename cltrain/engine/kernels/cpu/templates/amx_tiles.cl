{# For CPUs with AMX, whose eight tile registers each hold 16 lines of 16 words. Numbers 0 to 3 keep a
   block's sums, 4 and 5 its rows of a, and 6 and 7 its columns of b. #}
{% import "packed_tiles.cl" as packed with context %}
{% import "registers.cl" as registers with context %}
{% macro each_sum(vectors) %}
{% for i in range(2) %}
{% for j in range(vectors) %}
{{ caller(2 * i + j, "sums + (row + %d) * %d + column + %d, %d" % (16 * i, tile.columns, 16 * j, tile.columns)) }}
{%- endfor %}
{% endfor %}
{% endmacro %}
TAKE_TILES;
{% call(row_stride, _) packed.main_loop(true) %}
{% call(vectors) registers.each_block("rows") %}
if (step == first_step) {
  {% call(number, _) each_sum(vectors) %}
  ZERO_TILE({{ number }});
  {% endcall %}
} else {
  {% call(number, place) each_sum(vectors) %}
  LOAD_TILE({{ number }}, {{ place }});
  {% endcall %}
}
for (int word = 0; word < count / 2; word += 16) {
  {% for i in range(2) %}
  LOAD_TILE({{ 4 + i }}, packed_a + (row + {{ 16 * i }}) * {{ row_stride }} + word, {{ row_stride }});
  {% for j in range(vectors) %}
  {% if i == 0 %}
  LOAD_TILE({{ 6 + j }}, packed_b + column * {{ packed.words }} + word * 32 + {{ 16 * j }}, 32);
  {% endif %}
  MULTIPLY_TILES({{ 2 * i + j }}, {{ 4 + i }}, {{ 6 + j }});
  {% endfor %}
  {% endfor %}
}
{% call(number, place) each_sum(vectors) %}
STORE_TILE({{ number }}, {{ place }});
{% endcall %}
{% endcall %}
{% endcall %}
RELEASE_TILES;
