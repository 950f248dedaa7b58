{# By one warp, before it copies. It writes the maps unless they hold this launch's addresses already; several
   groups may do so at once, and all write the same. Each compute unit then has to forget its copies of the maps,
   which is too slow to do every time. `draft` is 128 bytes of local memory, and aligned so. #}
{% macro prepare(draft) %}
{
  ulong wanted = 0, found = 0;
  {% for map in maps %}
  if (lane % 16 == {{ loop.index0 }}) wanted = (ulong)({{ map.address }});
  {% endfor %}
  uint unit;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
  global const uint *noted = maps + {{ 32 * maps | length }} + lane / 16 * (unit + 1) * {{ 2 * maps | length }} + lane % 16 * 2;
  if (wanted) asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(found) : "l"(noted) : "memory");
  if (any_in_warp(found != wanted && lane < 16)) {
    {% for map in maps %}
    asm volatile("st.shared.b32 [%0], 0;" :: "r"({{ draft }} + 4 * lane) : "memory");
    WARP_MEETS();
    if (lane == 0) {
      {% set fields = [("rank", map.lengths | length - 1), ("elemtype", 1), ("interleave_layout", 0), ("swizzle_mode", 3), ("fill_mode", 0)] %}
      asm volatile(SM_90A(SET(global_address, 64, "%1")
          {% for length in map.lengths %}
          SET(global_dim, 32, "{{ loop.index0 }}, {{ length }}") SET(box_dim, 32, "{{ loop.index0 }}, {{ [64, map.box_lines, 1, 1, 1][loop.index0] }}") SET(element_stride, 32, "{{ loop.index0 }}, 1")
          {% endfor %}
          {% for stride in map.strides %}SET(global_stride, 64, "{{ loop.index0 }}, {{ stride }}") {% endfor %}

          {% for name, value in fields %}SET({{ name }}, 32, "{{ value }}") {% endfor %})
          :: "r"({{ draft }}), "l"({{ map.address }}) : "memory");
    }
    WARP_MEETS();
    asm volatile(SM_90A("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;") :: "l"(maps + {{ 32 * loop.index0 }}), "r"({{ draft }}) : "memory");
    WARP_MEETS();
    {% endfor %}
  }
  if (any_in_warp(found != wanted)) {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
    WARP_MEETS();
    {% for map in maps %}
    asm volatile(SM_90A("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;") :: "l"(maps + {{ 32 * loop.index0 }}) : "memory");
    {% endfor %}
    // Without this wait, the assembler may move a copy in front of the fences.
    asm volatile(SM_90A("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;") ::: "memory");
    if (wanted) asm volatile("st.release.gpu.global.u64 [%0], %1;" :: "l"(noted), "l"(wanted) : "memory");
  }
  WARP_MEETS();
}
{% endmacro %}
