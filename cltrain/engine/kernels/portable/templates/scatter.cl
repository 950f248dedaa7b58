{# A group owns every n-th row of the result, and each item one vector of columns in those. #}
{% set marks_at_once = 32 * group_size %}
{% macro row_of_source() %}
{{ index }}
const int row = min(max({{ row }}, 0), {{ rows - 1 }});
{% endmacro %}
{# A run of one row, such as padding, is added up in registers. #}
{% macro add(row, term) %}
if ({{ row }} != open_row) {
  totals[open_row * {{ across }}] += run;
  run = 0;
  open_row = {{ row }};
}
run += {{ term }};
{% endmacro %}
const int owner = group % {{ owners }}, column = group / {{ owners }} * {{ group_size }} + item;
const bool has_column = column < {{ across }};
global {{ c_type }} *totals = (global {{ c_type }} *){{ out }} + column;
for (int row = owner; has_column && row < {{ rows }}; row += {{ owners }}) totals[row * {{ across }}] = 0;
int open_row = owner;
{{ c_type }} run = 0;
{% if group_size == 1 %}
for (int source = 0; source < {{ sources }}; source++) {
  {{ row_of_source() }}
  if (row % {{ owners }} == owner) {
    {{ value }}
    {{ add("row", term) }}
  }
}
{% else %}
local uint *marks = (local uint *)scratch;
for (int first = 0; first < {{ sources }}; first += {{ marks_at_once }}) {
  // The items search the indices together, 32 each, and mark the group's own.
  uint bits = 0;
  _Pragma("unroll 8") for (int bit = 0; bit < 32; bit++) {
    const int source = min(first + bit * {{ group_size }} + item, {{ sources - 1 }});
    {{ row_of_source() }}
    bits |= (uint)(row % {{ owners }} == owner && first + bit * {{ group_size }} + item < {{ sources }}) << bit;
  }
  marks[item] = bits;
  barrier(CLK_LOCAL_MEM_FENCE);
  // Then each takes all marked sources, loading eight before it adds any.
  bits = 0;
  for (int word = -1, more = has_column; more;) {
    int targets[8];
    {{ c_type }} terms[8];
    UNROLL for (int i = 0; i < 8; i++) {
      while (!bits && word < {{ [group_size, sources] | min - 1 }}) bits = marks[++word];
      more = bits != 0;
      const int source = more ? first + (31 - (int)clz(bits & -bits)) * {{ group_size }} + word : first;
      bits &= bits - 1;
      {{ row_of_source() }}
      {{ value }}
      targets[i] = more ? row : -1;
      terms[i] = {{ term }};
    }
    UNROLL for (int i = 0; i < 8; i++) {
      if (targets[i] >= 0) {
        {{ add("targets[i]", "terms[i]") }}
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE); // Here and not before the next marks: PoCL 3.1 gets that wrong.
}
{% endif %}
if (has_column) totals[open_row * {{ across }}] += run;
