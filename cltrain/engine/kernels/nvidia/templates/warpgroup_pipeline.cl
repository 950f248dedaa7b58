#ifndef SM_90A
// The driver's compiler refuses sm_90a instructions, so they travel through it as marked comments.
#define SM_90A(instruction) "/*sm_90a " instruction " sm_90a*/"
#define MULTIPLIERS_MEET() asm volatile("bar.sync 1, 256;" ::: "memory")
// Limits the registers, so that this many groups fit a compute unit. Without it, one does.
#define GROUPS_PER_UNIT(count) asm volatile("/*groups_per_unit " #count "*/")

// Tells the compiler so, which then keeps what follows from x in the registers that descriptors need.
INLINE uint same_in_warp(uint x) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(x));
  return x;
}

INLINE void wait_for_phase(const uint mbarrier, const uint parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" :: "r"(mbarrier), "r"(parity) : "memory");
}

// The two halves of a tile's descriptor, for the 128-byte swizzle. Panels are 8192 bytes apart, and runs
// of 8 lines start `pitch` lines apart.
INLINE uint tile_start(const uint address) {
  return (address >> 4) + (512 << 16);
}
#define DESCRIPTOR(name, start, pitch) "mov.b64 " #name ", {" start ", 0x40000000 + 8 * " #pitch "};"

// The row-major number of the nth pixel, if images of this width are walked in blocks of 8x8.
INLINE int pixel_in_blocks(const uint nth, const uint width) {
  return (nth / (8 * width) * 8 + nth / 8 % 8) * width + nth / 64 % (width / 8) * 8 + nth % 8;
}

INLINE uint first_line_of_tap(const uint tap) {
  return tap / 3 * 10 + tap % 3;
}
#endif
