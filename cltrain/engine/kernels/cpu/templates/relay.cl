{# For x86-64 Linux; relay.py has the purpose. #}
{% set starts = functions | map(attribute="waits_for") | unique | list %}
{% set stages, spacing = starts | length, counter_spacing %}
constant int stage_starts[] = { {{ starts | join(", ") }}, {{ functions[-1].end }} };

// Gives the thread's next group, once all earlier stages are done, or -1 at the end. A thread starts with its
// own share of a stage, whose data it has mostly made itself, and then helps with the others'. It waits only
// for groups that are running, so any number of threads may start, in any order.
INLINE int next_group(global uint *counters, uint *stage, uint *shares_seen, uint *done) {
  for (; *stage < {{ stages }}; ++*stage, *shares_seen = *done = 0) {
    global uint *taken = counters + *stage * {{ (groups + 1) * spacing }}, *all_done = taken + {{ groups * spacing }};
    const ulong count = stage_starts[*stage + 1] - stage_starts[*stage];
    for (; *shares_seen < {{ groups }}; ++*shares_seen) {
      const uint share = (get_group_id(0) + *shares_seen) % {{ groups }};
      const uint first = count * share / {{ groups }}, size = count * (share + 1) / {{ groups }} - first;
      if (__atomic_load_n(taken + share * {{ spacing }}, __ATOMIC_RELAXED) >= size) continue;
      const uint nth = __atomic_fetch_add(taken + share * {{ spacing }}, 1, __ATOMIC_RELAXED);
      if (nth < size) return ++*done, stage_starts[*stage] + first + nth;
    }
    if (*done) __atomic_fetch_add(all_done, *done, __ATOMIC_RELEASE);
    for (uint tries = 1; __atomic_load_n(all_done, __ATOMIC_ACQUIRE) < count; tries++) {
      long sched_yield = 24; // The thread that is waited for, or another program, may need this core.
      if (tries % 128) __asm__ volatile("pause");
      else __asm__ volatile("syscall" : "+a"(sched_yield) :: "rcx", "r11", "memory");
    }
  }
  // The last to leave clears the counters for the next call.
  if (__atomic_add_fetch(counters + {{ stages * (groups + 1) * spacing }}, 1, __ATOMIC_ACQ_REL) == {{ groups }}) {
    for (int i = 0; i <= {{ stages * (groups + 1) }}; i++) counters[i * {{ spacing }}] = 0;
  }
  return -1;
}

// The stages stay functions, so that their arrays are never on the stack together.
#undef INLINE
#define INLINE static __attribute__((noinline, min_vector_width({{ vector_bits }})))
