{# NVIDIA's compiler forgets `restrict` when it inlines, and then waits for each store before the next
   load. A read-only load may move freely. In a chain, other groups of the same launch write the data. #}
{% set words = "uint%s" % (bytes // 4 if bytes > 4 else "") %}
INLINE {{ words }} read_{{ bytes }}(global const void *from) {
#ifdef CHAINED
  return *(global const {{ words }} *)from;
#else
  uint words[{{ bytes // 4 }}];
  {% for first in range(0, bytes // 4, 4) %}
  {% set count = [bytes // 4, 4] | min %}
  asm("ld.global.nc{{ ".v%d" % count if count > 1 }}.b32 { {% for i in range(count) %}%{{ i }}{{ ", " if not loop.last }}{% endfor %} }, [%{{ count }} + {{ 4 * first }}];"
      : {% for i in range(count) %}"=r"(words[{{ first + i }}]){{ ", " if not loop.last }}{% endfor %} : "l"(from));
  {% endfor %}
  return ({{ words }})({% for i in range(bytes // 4) %}words[{{ i }}]{{ ", " if not loop.last }}{% endfor %});
#endif
}
