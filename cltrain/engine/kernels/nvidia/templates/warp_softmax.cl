#ifndef ACROSS_ROW
// Four neighbouring lanes hold a row of a matrix fragment. All of them get the result.
#define ACROSS_ROW(x, combined) UNROLL for (int distance = 1; distance < 4; distance *= 2) { const float other = from_lane(x, distance); x = combined; }

INLINE float from_lane(const float x, const int distance) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(x), "r"(distance));
  return other;
}
#endif
