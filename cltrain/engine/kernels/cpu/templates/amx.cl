// AMX's instructions. Strides are in words. Any thread may run a group, so each group configures the tiles.
#define TAKE_TILES \
  const uint16 tile_shapes = (uint16)(1, 0, 0, 0, (uint4)(64 * 0x10001u), (uint4)(0), (uint2)(16 * 0x1010101u), 0, 0); \
  __asm__ volatile("ldtilecfg (%0)" :: "r"(&tile_shapes) : "memory")
#define RELEASE_TILES __asm__ volatile("tilerelease")
#define ZERO_TILE(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define LOAD_TILE(tile, from, stride) __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile :: "r"(from), "r"((long)(stride)) : "memory")
#define STORE_TILE(tile, to, stride) __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" :: "r"(to), "r"((long)(stride)) : "memory")
#define MULTIPLY_TILES(sums, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums ::)
