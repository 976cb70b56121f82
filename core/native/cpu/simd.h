// Vectors of the library's width, on the compiler's vector extensions. The build sets WHERRY_LANES, and
// WHERRY_PAIRS where one instruction multiplies pairs of bf16.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/library.h"

namespace wherry {

constexpr int kLanes = WHERRY_LANES;

template <class T, int lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * lanes)));
};

using Floats = VectorOf<float, kLanes>::type;
using Words = VectorOf<uint32_t, kLanes>::type;

template <class Vector = Floats>
inline Vector load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
inline void store(void* target, Vector vector) {
  std::memcpy(target, &vector, sizeof vector);
}

// Copies the bits to every lane, so it serves a pair of bf16 as well as a float.
inline Floats splat(const void* source) { return reinterpret<Floats>(Words{} + load<uint32_t>(source)); }

inline Floats multiply_add(Floats a, Floats b, Floats sum) {
#if WHERRY_LANES == 16 && defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, sum);
#elif WHERRY_LANES == 8 && defined(__FMA__)
  return _mm256_fmadd_ps(a, b, sum);
#elif defined(__aarch64__)
  return vfmaq_f32(sum, a, b);
#else
  return a * b + sum;
#endif
}

#ifdef WHERRY_PAIRS
constexpr bool kHasPairs = true;
#else
constexpr bool kHasPairs = false;
#endif

// Each lane of `a` and `b` holds two bf16; adds both of their products to the lane of `sum`.
inline Floats multiply_add_pairs(Floats a, Floats b, Floats sum) {
#if defined(__AVX512BF16__)
  return _mm512_dpbf16_ps(sum, reinterpret<__m512bh>(a), reinterpret<__m512bh>(b));
#else
  auto low = [](Floats pairs) { return reinterpret<Floats>(reinterpret<Words>(pairs) << 16); };
  auto high = [](Floats pairs) { return reinterpret<Floats>(reinterpret<Words>(pairs) & 0xffff0000u); };
  return multiply_add(low(a), low(b), multiply_add(high(a), high(b), sum));
#endif
}

// Writes four words of each of four lines as the columns of a 4 x 4 block.
inline void transpose_quads(const float* const (&lines)[4], float* target, int64_t stride) {
  using Quad = VectorOf<uint32_t, 4>::type;
#if defined(__clang__)
#define WHERRY_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define WHERRY_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Quad{__VA_ARGS__})
#endif
  const Quad a = load<Quad>(lines[0]), b = load<Quad>(lines[1]), c = load<Quad>(lines[2]), d = load<Quad>(lines[3]);
  const Quad ab_low = WHERRY_SHUFFLE(a, b, 0, 4, 1, 5), ab_high = WHERRY_SHUFFLE(a, b, 2, 6, 3, 7);
  const Quad cd_low = WHERRY_SHUFFLE(c, d, 0, 4, 1, 5), cd_high = WHERRY_SHUFFLE(c, d, 2, 6, 3, 7);
  store(target, WHERRY_SHUFFLE(ab_low, cd_low, 0, 1, 4, 5));
  store(target + stride, WHERRY_SHUFFLE(ab_low, cd_low, 2, 3, 6, 7));
  store(target + 2 * stride, WHERRY_SHUFFLE(ab_high, cd_high, 0, 1, 4, 5));
  store(target + 3 * stride, WHERRY_SHUFFLE(ab_high, cd_high, 2, 3, 6, 7));
}

// Combines the lanes by halves.
template <int lanes = kLanes, class Combine>
inline float across(typename VectorOf<float, lanes>::type vector, Combine combine) {
  if constexpr (lanes == 2) {
    return combine(float(vector[0]), float(vector[1]));
  } else {
    typename VectorOf<float, lanes / 2>::type halves[2];
    std::memcpy(halves, &vector, sizeof vector);
    return across<lanes / 2>(combine(halves[0], halves[1]), combine);
  }
}

inline constexpr auto plus = [](auto a, auto b) { return a + b; };
inline constexpr auto larger = [](auto a, auto b) { return a > b ? a : b; };

// Combines term(values...) over `count` elements of the arrays. Both functions take vectors as well as floats.
template <class Combine, class Term, class... Arrays>
inline float fold(int64_t count, float start, Combine combine, Term term, const Arrays*... arrays) {
  Floats first = splat(&start);
  int64_t i = 0;
  if (count >= 4 * kLanes) {
    Floats second = first, third = first, fourth = first;
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      first = combine(first, term(load(arrays + i)...));
      second = combine(second, term(load(arrays + i + kLanes)...));
      third = combine(third, term(load(arrays + i + 2 * kLanes)...));
      fourth = combine(fourth, term(load(arrays + i + 3 * kLanes)...));
    }
    first = combine(combine(first, second), combine(third, fourth));
  }
  for (; i + kLanes <= count; i += kLanes) first = combine(first, term(load(arrays + i)...));
  float result = across(first, combine);
  for (; i < count; ++i) result = combine(result, term(arrays[i]...));
  return result;
}

inline float sum_of(const float* values, int64_t count) {
  return fold(count, 0, plus, [](auto value) { return value; }, values);
}

inline float dot(const float* a, const float* b, int64_t count) {
  return fold(count, 0, plus, [](auto x, auto y) { return x * y; }, a, b);
}

inline float largest_of(const float* values, int64_t count) {
  return fold(count, -__builtin_inff(), larger, [](auto value) { return value; }, values);
}

}  // namespace wherry
