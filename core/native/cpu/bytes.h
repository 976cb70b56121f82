// Products of bytes. Each 32-bit lane holds four of them, next to each other in depth.
#pragma once

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "cpu/simd.h"

namespace wherry {

using Ints = VectorOf<int32_t, kLanes>::type;
using Halves = VectorOf<int16_t, 2 * kLanes>::type;
using UnsignedHalves = VectorOf<uint16_t, 2 * kLanes>::type;

// The ways to multiply, which give the same sums.
enum class Bytes {
  Widened,  // to 16 bits
  Paired,   // x86's byte product, with sums of four in 16 bits, which must hold them
  Dotted,   // one instruction: VNNI, or Arm's dot product
};

// x86 multiplies an unsigned byte by a signed one, and Arm two signed ones.
#if defined(__aarch64__)
constexpr bool kSignedPairs = true;
#else
constexpr bool kSignedPairs = false;
#endif

#if WHERRY_LANES == 16 && defined(__AVX512BW__)
#define WHERRY_X86(name, a, b) _mm512_##name(reinterpret<__m512i>(a), reinterpret<__m512i>(b))
#elif WHERRY_LANES == 8 && defined(__AVX2__)
#define WHERRY_X86(name, a, b) _mm256_##name(reinterpret<__m256i>(a), reinterpret<__m256i>(b))
#endif

inline Bytes fastest_bytes([[maybe_unused]] bool fits_halves) {
#if WHERRY_LANES == 16 && defined(__AVX512BW__)
  if (__builtin_cpu_supports("avx512vnni")) return Bytes::Dotted;
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) return Bytes::Dotted;
#endif
#ifdef WHERRY_X86
  if (fits_halves) return Bytes::Paired;
#endif
  return Bytes::Widened;
}

// The sum of each lane's two products.
inline Ints multiply_halves(Halves a, Halves b) {
#ifdef WHERRY_X86
  return reinterpret<Ints>(WHERRY_X86(madd_epi16, a, b));
#elif WHERRY_LANES == 4 && defined(__SSE2__)
  return reinterpret<Ints>(_mm_madd_epi16(reinterpret<__m128i>(a), reinterpret<__m128i>(b)));
#elif defined(__aarch64__)
  return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
  auto low = [](Halves pairs) { return reinterpret<Ints>(reinterpret<Words>(pairs) << 16) >> 16; };
  return low(a) * low(b) + (reinterpret<Ints>(a) >> 16) * (reinterpret<Ints>(b) >> 16);
#endif
}

template <bool is_signed>
inline Halves odd_bytes(UnsignedHalves bytes) {
  return is_signed ? reinterpret<Halves>(bytes) >> 8 : reinterpret<Halves>(bytes >> 8);
}

// Adds eight products to each lane. The bytes of `b` are signed; those of `a` as kSignedPairs says.
template <Bytes way>
inline Ints multiply_add_bytes(const Words (&a)[2], const Words (&b)[2], Ints sum) {
#ifdef WHERRY_X86
  if constexpr (way == Bytes::Paired) {
    const Halves fours = reinterpret<Halves>(WHERRY_X86(maddubs_epi16, a[0], b[0])) +
                         reinterpret<Halves>(WHERRY_X86(maddubs_epi16, a[1], b[1]));
    return sum + multiply_halves(fours, Halves{} + 1);
  }
#endif
  for (int i = 0; i < 2; ++i) {
    if constexpr (way == Bytes::Dotted) {  // as assembly, since the library also runs on chips without it
#if WHERRY_LANES == 16 && defined(__AVX512BW__)
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a[i]), "v"(b[i]));
      continue;
#elif defined(__aarch64__) && defined(__linux__)
      asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a[i]), "w"(b[i]));
      continue;
#endif
    }
    const UnsignedHalves x = reinterpret<UnsignedHalves>(a[i]), y = reinterpret<UnsignedHalves>(b[i]);
    sum += multiply_halves(odd_bytes<kSignedPairs>(x), odd_bytes<true>(y)) +
           multiply_halves(odd_bytes<kSignedPairs>(x << 8), odd_bytes<true>(y << 8));
  }
  return sum;
}

}  // namespace wherry
