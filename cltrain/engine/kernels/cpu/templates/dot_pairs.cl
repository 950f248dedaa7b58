// Adds to each sum the products of the two bfloat16 in its lanes of a and b.
#ifdef POCL_DEVICE_ADDRESS_BITS
// PoCL may compile for an older processor than this one, but its assembler knows the instruction.
#define ADD_PAIRS(sums, a, b) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#else
typedef __bf16 pairs16 __attribute__((ext_vector_type(32)));
float16 dot_pairs(float16, pairs16, pairs16) __asm__("llvm.x86.avx512bf16.dpbf16ps.512");
#define ADD_PAIRS(sums, a, b) sums = dot_pairs(sums, __builtin_astype(a, pairs16), __builtin_astype(b, pairs16))
#endif
