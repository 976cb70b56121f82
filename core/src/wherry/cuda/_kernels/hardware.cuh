// The instructions that CUDA C has no word for. No other header holds assembly, and none includes NVIDIA's.
#pragma once

namespace wherry {

inline char* dynamic_shared() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}

inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline unsigned short float_to_brain(float value) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// Two 16-bit floats in one word, the first in its low half.
template <bool brain>
inline unsigned pair_of(float first, float second) {
  unsigned bits;
  if constexpr (brain) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  if constexpr (!brain) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  return bits;
}

// Within 2 units in the last place; results below the normal range are 0.
inline float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Within 2 units in the last place, and without the slow path that an exact root takes at 0.
inline float quick_sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Starts copying 16 aligned bytes into shared memory.
inline void start_copy(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(shared))),
               "l"(global)
               : "memory");
}

inline void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8x8 matrices of 16-bit elements. Lanes 8i to 8i + 7 point at the rows of matrix i, and lane 4r + c gets elements
// 2c and 2c + 1 of row r of each, or of its transpose.
template <bool transposed>
inline void load_matrices(unsigned (&parts)[4], const void* shared_row) {
  const unsigned address = __cvta_generic_to_shared(shared_row);
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(address)
                 : "memory");
  }
}

// sums[16x8] += a[16x16] b[16x8] on the tensor cores, each spread over the warp as PTX's mma.m16n8k16 prescribes.
template <bool brain>
inline void multiply_tiles(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define WHERRY_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (brain) WHERRY_MMA("bf16");
  if constexpr (!brain) WHERRY_MMA("f16");
#undef WHERRY_MMA
}

}  // namespace wherry
