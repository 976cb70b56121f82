// What the printed formulas call besides C++'s operators and <cmath>, and the loops that run them.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "cpu/library.h"

namespace wherry::primitive {

using std::abs, std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil;
using std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp, std::expm1, std::floor, std::fmod;
using std::hypot, std::log, std::log1p, std::pow, std::rint, std::sin, std::sinh, std::sqrt, std::tan, std::tanh;
using std::trunc;

inline int32_t bits(float value) { return reinterpret<int32_t>(value); }
inline float from_bits(int32_t bits) { return reinterpret<float>(bits); }
inline float to_float(int32_t value) { return value; }

// Dividing by zero, or the lowest integer by -1, would stop the process.
template <class T>
inline T quotient(T a, T b) {
  return b == 0 ? 0 : b == -1 ? -a : a / b;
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

template <class T, auto formula>
inline void run_fold(const char* elements, int64_t count, char* result) {
  constexpr int kWidth = 128 / sizeof(T);
  const T* source = reinterpret_cast<const T*>(elements);
  T total = source[0];
  int64_t i = 1;
  if (count >= kWidth) {
    T lanes[kWidth];
    std::copy_n(source, kWidth, lanes);
    for (i = kWidth; i + kWidth <= count; i += kWidth) {
#pragma GCC unroll 1
      for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = formula(lanes[lane], source[i + lane]);
    }
    for (int half = kWidth / 2; half; half /= 2) {
      for (int lane = 0; lane < half; ++lane) lanes[lane] = formula(lanes[lane], lanes[lane + half]);
    }
    total = lanes[0];
  }
  for (; i < count; ++i) total = formula(total, source[i]);
  *reinterpret_cast<T*>(result) = total;
}

}  // namespace wherry::primitive
