// Launch: {{ groups }} groups of {{ group_size }}; {{ local_bytes }} bytes of local memory. Tensors are row-major.
// Only main loops fuse multiply and add, so a value has the same bits wherever it is recomputed.
#pragma OPENCL FP_CONTRACT OFF
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ALIGNED __attribute__((aligned(64)))

{% if last_stage and not relayed %}
#define CHAINED
{% include "chain.cl" %}


{% endif %}
{% for helper in helpers %}
{{ helper }}

{% endfor %}
{% if relayed %}
{% include "relay.cl" %}


{% endif %}
{% for function in functions %}
// {{ function.body.name }}: {{ function.body.summary }}
INLINE void {{ function.name }}(
    {% for declaration in function.declarations %}
    {{ declaration }},
    {% endfor %}
    const uint group_number, const uint item_number, local uchar *scratch) {
  const int group = group_number % {{ function.body.groups }}, item = item_number % {{ group_size }};
  {{ function.body.code }}
}

{% endfor %}
{% if vector_bits %}
#ifdef __AVX512F__
// Otherwise LLVM cuts each vector in two for Intel's processors, and runs out of registers.
__attribute__((min_vector_width({{ vector_bits }})))
#endif
{% endif %}
{% for attribute in attributes %}
__attribute__(({{ attribute }}))
{% endfor %}
kernel __attribute__((reqd_work_group_size({{ group_size }}, 1, 1))) void {{ entry_point }}(
    {% for declaration in declarations %}
    {{ declaration }}{{ ") {" if loop.last else "," }}
    {% endfor %}
  {% if local_bytes %}
  local uchar scratch[{{ local_bytes }}] __attribute__((aligned({{ 1024 if local_bytes > 32768 else 64 }})));
  {% else %}
  local uchar *scratch = 0;
  {% endif %}
  {% if relayed %}
  uint item = 0, stage = 0, shares_seen = 0, done = 0;
  for (int group; (group = next_group(finished, &stage, &shares_seen, &done)) >= 0;) {
  {% else %}
  const uint group = get_group_id(0){{ " + get_global_offset(0) / %d" % group_size if in_pieces }}, item = get_local_id(0);
  {% endif %}
  {% for function in functions %}
  {% if not loop.first and local_bytes and not ptx %}
  barrier(CLK_LOCAL_MEM_FENCE); // Intel's CPU compiler may crash on barriers in adjacent branches.
  {% endif %}
  {{ "else " if ptx and not loop.first }}{{ "if (group - %du < %du) " % (function.first, function.end - function.first) if loop.length > 1 }}{
    {% if function.waits_for and not relayed %}
    wait_for_groups(finished, {{ function.waits_for }}, item);
    {% endif %}
    {% if function.copies > 1 %}
    const uint copy = (group - {{ function.first }}) / {{ function.body.groups }};
    {% endif %}
    {{ function.name }}(
        {% for names in function.choices %}
        {% if names | unique | list | length > 1 %}{% for name in names[:-1] %}copy == {{ loop.index0 }} ? {{ name }} : {% endfor %}{% endif %}{{ names[-1] }},
        {% endfor %}
        group - {{ function.first }}, item, scratch);
  }
  {% endfor %}
  {% if guarded %}
  // Once the driver has cut a loop short, it cuts this one too.
  uint squared = 2;
  for (uint turns = guard[0]; turns; turns--) squared *= squared;
  if (squared != 256) guard[1] = 1;
  {% endif %}
  {% if relayed %}
  }
  {% elif last_stage %}
  finish_group(finished, group, item);
  {% endif %}
}
