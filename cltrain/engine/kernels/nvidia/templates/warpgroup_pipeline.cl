#ifndef SM_90A
// The driver's compiler refuses sm_90a instructions, so they travel through it as marked comments.
#define SM_90A(instruction) "/*sm_90a " instruction " sm_90a*/"
#define MULTIPLIERS_MEET() asm volatile("bar.sync 1, 256;" ::: "memory")
// Limits the registers, so that this many groups fit a compute unit. Without it, one does.
#define GROUPS_PER_UNIT(count) asm volatile("/*groups_per_unit " #count "*/")
// A field of the tensor map at %0.
#define SET(field, bits, value) "tensormap.replace.tile." #field ".shared::cta.b1024.b" #bits " [%0], " value ";"
// Four 8x8 matrices; each lane names one line of them.
#define STORE_FRAGMENT(address, from) asm volatile(SM_90A("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], { %1, %2, %3, %4 };") :: "r"(address), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory")

// Tells the compiler so, which then keeps what follows from x in the registers that descriptors need.
INLINE uint same_in_warp(uint x) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(x));
  return x;
}

// True in one lane of the warp.
INLINE bool is_elected() {
  uint elected = 0;
  asm volatile(SM_90A("{ .reg .pred one; elect.sync _|one, -1; selp.u32 %0, 1, 0, one; }") : "+r"(elected));
  return elected;
}

INLINE uint cycles() {
  uint now;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(now) :: "memory");
  return now;
}

INLINE void start_mbarrier(const uint mbarrier, const uint arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(mbarrier), "r"(arrivals) : "memory");
}

INLINE void arrive(const uint mbarrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(mbarrier) : "memory");
}

// Arrives, but the phase lasts until the copy engine has delivered so many bytes.
INLINE void expect_bytes(const uint mbarrier, const uint bytes) {
  asm volatile(SM_90A("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;") :: "r"(mbarrier), "r"(bytes) : "memory");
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
