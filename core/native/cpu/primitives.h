// What the printed formulas call besides C++'s operators and <cmath>, and the loops that run them.
#pragma once

#include <cmath>
#include <limits>
#include <stdexcept>
#include <utility>

#include "cpu/library.h"

namespace wherry::primitive {

using std::abs, std::acosh, std::asinh, std::atan, std::ceil;
using std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp, std::expm1, std::floor, std::fmod;
using std::exp2, std::log10, std::log2, std::trunc;
using std::hypot, std::log, std::log1p, std::pow, std::rint, std::sin, std::sinh, std::sqrt, std::tan, std::tanh;

inline int32_t bits(float value) { return reinterpret<int32_t>(value); }
inline float from_bits(int32_t bits) { return reinterpret<float>(bits); }
template <class T>
inline float to_float(T value) {
  return value;
}
inline double to_double(float value) { return value; }

// Left to the processor, dividing by zero, or the lowest integer by -1, would stop the process.
template <class T>
inline T quotient(T a, T b) {
  if (b == 0) throw std::domain_error("ZeroDivisionError: an integer was divided by zero");
  return b == -1 ? -a : a / b;
}

template <class T>
inline T integer_power(T base, T exponent) {
  if (exponent < 0) return base == 1 ? 1 : base == -1 ? 1 - 2 * (exponent & 1) : 0;
  T result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

template <class T, class Result, auto formula, size_t... inputs>
inline void run_loop(char* const* arrays, int64_t count, std::index_sequence<inputs...>) {
  const T* const sources[] = {reinterpret_cast<const T*>(arrays[inputs])...};
  Result* const target = reinterpret_cast<Result*>(arrays[sizeof...(inputs)]);
  WHERRY_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) target[i] = formula(sources[inputs][i]...);
}

// For a `quick` form that gives NaN where it cannot be trusted: such an element is done again by the exact one.
template <auto quick, auto exact, size_t... inputs>
inline void run_checked_loop(char* const* arrays, int64_t count, std::index_sequence<inputs...> order) {
  constexpr int64_t kBlock = 256;
  float results[kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = std::min(kBlock, count - first);
    char* const block[] = {arrays[inputs] + first * sizeof(float)..., reinterpret_cast<char*>(results)};
    run_loop<float, float, quick>(block, size, order);
    int doubtful = 0;
    for (int64_t i = 0; i < size; ++i) doubtful |= results[i] != results[i];
    for (int64_t i = 0; doubtful && i < size; ++i) {
      if (results[i] != results[i]) results[i] = exact(reinterpret_cast<float*>(block[inputs])[i]...);
    }
    std::memcpy(arrays[sizeof...(inputs)] + first * sizeof(float), results, size * sizeof(float));
  }
}

template <class T, auto formula>
inline void run_fold(const char* elements, int64_t count, char* result) {
  constexpr int kWidth = 128 / sizeof(T);
  const T* source = reinterpret_cast<const T*>(elements);
  T total = source[0];
  int64_t i = 1;
  if (count >= kWidth) {
    T lanes[kWidth];
    std::copy_n(source, kWidth, lanes);
    for (i = kWidth; i + 4 * kWidth <= count; i += 4 * kWidth) {  // four at a time, since the lanes live in memory
#pragma GCC unroll 1
      for (int lane = 0; lane < kWidth; ++lane) {
        const T* at = source + i + lane;
        lanes[lane] =
            formula(lanes[lane], formula(formula(at[0], at[kWidth]), formula(at[2 * kWidth], at[3 * kWidth])));
      }
    }
    for (; i + kWidth <= count; i += kWidth) {
#pragma GCC unroll 1
      for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = formula(lanes[lane], source[i + lane]);
    }
#pragma GCC unroll 8
    for (int half = kWidth / 2; half; half /= 2) {
#pragma GCC unroll 1
      for (int lane = 0; lane < half; ++lane) lanes[lane] = formula(lanes[lane], lanes[lane + half]);
    }
    total = lanes[0];
  }
  for (; i < count; ++i) total = formula(total, source[i]);
  *reinterpret_cast<T*>(result) = total;
}

}  // namespace wherry::primitive
