#ifndef SM_90A
// The driver's compiler refuses sm_90a instructions, so they travel through it as marked comments.
#define SM_90A(instruction) "/*sm_90a " instruction " sm_90a*/"

INLINE void wait_for_phase(const uint mbarrier, const uint parity) {
  uint done;
  do {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(mbarrier), "r"(parity) : "memory");
  } while (!done);
}

// A tile with the 128-byte swizzle: 1024 bytes from 8 lines to the next 8, 8192 from panel to panel.
INLINE ulong tile_descriptor(const uint address) {
  return (ulong)((address & 0x3ffff) >> 4) | (512UL << 16) | (64UL << 32) | (1UL << 62);
}
#endif
