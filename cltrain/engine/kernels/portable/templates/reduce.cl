{# Members of a team are neighbours where they share a row; else neighbours take adjacent columns. #}
{% set member_stride = 1 if along_rows else teams %}
{% macro merge_team(total) %}
{% set fan = [team, 16] | min %}
{% if in_warp %}
UNROLL for (int distance = 1; distance < {{ team }}; distance *= 2) {
  uint bits = as_uint({{ total.name }});
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(bits) : "r"(distance) : "memory");
  const {{ total.c_type() }} part = as_{{ total.c_type() }}(bits);
  {{ total.name }} = {{ total.combine(total.name, "part") }};
}
asm volatile("bar.warp.sync -1;" ::: "memory");
{% else %}
{
  // The team merges its parts in a fixed order, and every member gets the result.
  local {{ total.c_type() }} *parts = (local {{ total.c_type() }} *)scratch + item - member * {{ member_stride }};
  parts[member * {{ member_stride }}] = {{ total.name }};
  barrier(CLK_LOCAL_MEM_FENCE);
  {% if team > fan %}
  if (member < {{ fan }}) {
    UNROLL for (int other = {{ fan }}; other < {{ team }}; other += {{ fan }}) {
      const {{ total.c_type() }} part = parts[(member + other) * {{ member_stride }}];
      {{ total.name }} = {{ total.combine(total.name, "part") }};
    }
    parts[member * {{ member_stride }}] = {{ total.name }};
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  {% endif %}
  {{ total.name }} = parts[0];
  {# Without a loop, AMD's compiler puts off the additions and holds every part of every total in registers. #}
  {{ "UNROLL" if on_nvidia else '_Pragma("unroll 5")' }} for (int other = 1; other < {{ fan }}; other++) {
    const {{ total.c_type() }} part = parts[other * {{ member_stride }}];
    {{ total.name }} = {{ total.combine(total.name, "part") }};
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}
{% endif %}
{% endmacro %}
const int member = item / {{ member_stride }} % {{ team }};
{% if per_item > 1 %}
for (int result = group * {{ per_item }}; result < min((group + 1) * {{ per_item }}, {{ results }}); result++) {
{% else %}
{
  const int result = group * {{ teams }} + {{ "item / %d" % team if along_rows else "item %% %d" % teams }};
{% endif %}
  {% for block, totals in passes %}
  // Pass {{ loop.index }}.
  {% for total in totals %}
  {{ total.c_type(width) }} {{ total.name }}_part = {{ total.identity }};
  {% endfor %}
  if (result < {{ results }}) {
    {{ '_Pragma("unroll %d") ' % unroll if unroll and steps > team }}for (int turn = 0; turn < {{ (steps + team - 1) // team }}; turn++) {
      const int step = turn * {{ team }} + member;
      {% if steps % team %}
      if (step >= {{ steps }}) break;
      {% endif %}
      {{ block }}
    }
  }
  {% for total in totals %}
  {% if total.width < width %}
  {{ total.c_type() }} {{ total.name }} = {{ total.name }}_part.s0;
  {% for lane in range(1, width) %}
  {{ total.name }} = {{ total.combine(total.name, "%s_part.s%x" % (total.name, lane)) }};
  {% endfor %}
  {% else %}
  {{ total.c_type() }} {{ total.name }} = {{ total.name }}_part;
  {% endif %}
  {% if team > 1 %}
  {{ merge_team(total) }}
  {% endif %}
  {% endfor %}
  {% if team > 1 and not totals %}
  barrier(CLK_GLOBAL_MEM_FENCE); // What follows may overwrite state that this pass read.
  {% endif %}
  {% endfor %}
  if (result < {{ results }} && member == 0) {
    {{ finish }}
  }
}
