{% set kind = "bf16" if dtype == "bfloat16" else "f16" %}
#ifndef LOAD_FRAGMENT
// Four 8x8 matrices; each lane names one line of them.
#define LOAD_FRAGMENT(how, to, address) asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 { %0, %1, %2, %3 }, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory")
#endif

// sums (16x8) += a (16x16) @ b (16x8), across a warp.
INLINE void multiply_{{ dtype }}(float *sums, const uint *a, const uint *b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.{{ kind }}.{{ kind }}.f32 { %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
