{# Copies from global to local memory that bypass the registers. #}
#ifndef COPY_ASYNC
#define WARP_MEETS() asm volatile("bar.warp.sync -1;" ::: "memory")
// Writes zeros unless `inside`. `to` is a shared-memory address: a local pointer, as an integer.
#define COPY_ASYNC(cache, bytes, to, source, inside) asm volatile("cp.async." #cache ".shared.global [%0], [%1], " #bytes ", %2;" :: "r"(to), "l"(source), "r"((inside) ? bytes : 0) : "memory")

INLINE bool any_in_warp(const bool condition) {
  uint any = condition;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p; }" : "+r"(any));
  return any;
}

// The byte offset of a 16-byte chunk in a tile of `lines` lines. The tile is cut into panels of
// `panel` chunks, and chunks swap places by line, so that any 8 lines spread over all banks.
INLINE uint swizzled(const uint line, const uint chunk, const uint lines, const uint panel) {
  return ((chunk / panel * lines + line) * panel + ((chunk % panel) ^ (line % 8 / (8 / panel)))) * 16;
}
#endif
