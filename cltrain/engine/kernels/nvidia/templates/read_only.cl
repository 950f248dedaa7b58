{# NVIDIA's compiler forgets `restrict` when it inlines, and then waits for each store before the next
   load. A read-only load may move freely. In a chain, other groups of the same launch write the data.
   A masked load is volatile, or it might be moved in front of its mask. #}
{% set words = "uint%s" % (bytes // 4 if bytes > 4 else "") %}
INLINE {{ words }} {{ name }}(global const void *from) {
#ifdef CHAINED
  return *(global const {{ words }} *)from;
#else
  uint words[{{ bytes // 4 }}];
  {% for first in range(0, bytes // 4, 4) %}
  {% set count = [bytes // 4, 4] | min %}
  asm{{ " volatile" if masked }}("ld.global.nc{{ ".v%d" % count if count > 1 }}.b32 { {% for i in range(count) %}%{{ i }}{{ ", " if not loop.last }}{% endfor %} }, [%{{ count }} + {{ 4 * first }}];"
      : {% for i in range(count) %}"=r"(words[{{ first + i }}]){{ ", " if not loop.last }}{% endfor %} : "l"(from));
  {% endfor %}
  return ({{ words }})({% for i in range(bytes // 4) %}words[{{ i }}]{{ ", " if not loop.last }}{% endfor %});
#endif
}
