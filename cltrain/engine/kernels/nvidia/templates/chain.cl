{# Relies on NVIDIA starting groups in order, so that a waiting group never keeps an earlier one out. #}
// This launch is a chain of stages. `finished` counts the groups that are done.
INLINE void wait_for_groups(global uint *finished, const uint count, const uint item) {
  if (item == 0) {
    uint seen, tries = 0;
    do {
      // A stage takes microseconds, and these tries about a second. An error is better than a hung GPU.
      if (++tries == 1u << 22) asm volatile("trap;");
      asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(finished) : "memory");
    } while (seen < count);
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
}

INLINE void finish_group(global uint *finished, const uint group, const uint item) {
  barrier(CLK_GLOBAL_MEM_FENCE);
  if (item == 0) {
    if (group < {{ last_stage }}) asm volatile("fence.acq_rel.gpu;" ::: "memory");
    // This addition wraps to 0 at the last group, ready for the next launch.
    asm volatile("red.relaxed.gpu.global.inc.u32 [%0], {{ groups - 1 }};" :: "l"(finished) : "memory");
  }
}
