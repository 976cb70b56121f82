// What the printed formulas call besides the operators. Each formula is a struct derived from this one.
#pragma once

#include "elements.cuh"

namespace wherry {

struct primitive {
  Fault fault;

#define WHERRY_UNARY(name)                            \
  static float name(float x) { return ::name##f(x); } \
  static double name(double x) { return ::name(x); }
#define WHERRY_BINARY(name)                                       \
  static float name(float x, float y) { return ::name##f(x, y); } \
  static double name(double x, double y) { return ::name(x, y); }

  // clang-format off
  WHERRY_UNARY(acosh) WHERRY_UNARY(asinh) WHERRY_UNARY(atan) WHERRY_UNARY(ceil) WHERRY_UNARY(cos) WHERRY_UNARY(cosh)
  WHERRY_UNARY(erf) WHERRY_UNARY(erfc) WHERRY_UNARY(exp) WHERRY_UNARY(exp2) WHERRY_UNARY(expm1) WHERRY_UNARY(fabs)
  WHERRY_UNARY(floor) WHERRY_UNARY(log) WHERRY_UNARY(log10) WHERRY_UNARY(log1p) WHERRY_UNARY(log2) WHERRY_UNARY(rint)
  WHERRY_UNARY(sin) WHERRY_UNARY(sinh) WHERRY_UNARY(sqrt) WHERRY_UNARY(tan) WHERRY_UNARY(tanh) WHERRY_UNARY(trunc)
  WHERRY_BINARY(copysign) WHERRY_BINARY(fmod) WHERRY_BINARY(hypot) WHERRY_BINARY(pow)

  template <class T>
  static T abs(T x) {
    // clang-format on
    if constexpr (kSame<T, float> || kSame<T, double>) return fabs(x);
    return x < 0 ? T(0 - uint64_t(x)) : x;
  }

  template <class T>
  T quotient(T a, T b) const {
    if (b == 0) fault.report(Fault::kDivision);
    return b == 0 ? 0 : b == -1 ? T(0 - uint64_t(a)) : a / b;
  }

  template <class T>
  static T integer_power(T base, T exponent) {
    if (exponent < 0) return base == 1 ? 1 : base == -1 ? 1 - 2 * (exponent & 1) : 0;
    uint64_t result = 1;
    for (uint64_t factor = base; exponent; exponent >>= 1, factor *= factor) result *= exponent & 1 ? factor : 1;
    return result;
  }
};

struct Identity : primitive {
  template <class T>
  T operator()(T x) const {
    return x;
  }
};

}  // namespace wherry
