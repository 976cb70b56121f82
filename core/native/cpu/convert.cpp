#include "cpu/convert.h"

#include <array>
#include <complex>
#include <tuple>
#include <type_traits>

namespace wherry {
namespace {

// Stored types that are no arithmetic type of C++. Any byte but zero is true, since NumPy can hand us any.
enum class Truth : uint8_t {};
enum class Half : uint16_t {};
enum class Brain : uint16_t {};

using Types = std::tuple<Truth, uint8_t, int8_t, int32_t, int64_t, Half, Brain, float, double, std::complex<float>,
                         std::complex<double>>;

template <class T>
constexpr bool kIsComplex = std::is_class_v<T>;

inline float half_to_float(uint32_t half) {
  const uint32_t magnitude = (half & 0x7fff) << 13;
  const uint32_t finite = reinterpret<uint32_t>(reinterpret<float>(magnitude) * 0x1p112f);  // moves the bias
  return reinterpret<float>((half & 0x8000) << 16 | (magnitude >= 0x7c00 << 13 ? magnitude | 0x7f800000 : finite));
}

inline uint32_t half_bits(float value) {
  const uint32_t bits = reinterpret<uint32_t>(value), magnitude = bits & 0x7fffffff;
  const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  // Beside 0.5 a float has the spacing of subnormal halves, so the addition does the rounding.
  const uint32_t subnormal = reinterpret<uint32_t>(reinterpret<float>(magnitude) + 0.5f) - 0x3f000000;
  const uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  return (bits >> 16 & 0x8000) | (magnitude >= 0x47800000 ? special : magnitude < 0x38800000 ? subnormal : normal);
}

template <class To, class From>
inline To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Truth>) {
    return cast<To>(uint8_t(value != Truth{0}));
  } else if constexpr (std::is_same_v<From, Half>) {
    return cast<To>(half_to_float(static_cast<uint32_t>(value)));
  } else if constexpr (std::is_same_v<From, Brain>) {
    return cast<To>(reinterpret<float>(static_cast<uint32_t>(value) << 16));
  } else if constexpr (std::is_same_v<To, Truth>) {
    return static_cast<Truth>(value != From{0});
  } else if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return cast<To>(value.real());
  } else if constexpr (std::is_same_v<To, Half>) {
    return static_cast<Half>(half_bits(static_cast<float>(value)));
  } else if constexpr (std::is_same_v<To, Brain>) {
    return static_cast<Brain>(bfloat16_bits(static_cast<float>(value)));
  } else if constexpr (sizeof(To) == 1 && std::is_floating_point_v<From>) {
    return static_cast<To>(static_cast<int32_t>(value));  // wraps around
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void convert(const char* from, int64_t from_stride, char* to, int64_t to_stride, int64_t count) {
  const From* source = reinterpret_cast<const From*>(from);
  To* target = reinterpret_cast<To*>(to);
  if (to_stride == 1 && from_stride == 1) {
    WHERRY_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) target[i] = cast<To>(source[i]);
  } else if (std::is_same_v<From, To> && to_stride == 1 && from_stride == -1) {
    for (int64_t i = 0; i < count; ++i) target[i] = cast<To>(source[-i]);
  } else if (to_stride == 1 && from_stride == 0) {
    if (count) std::fill_n(target, count, cast<To>(*source));
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) target[i * to_stride] = cast<To>(source[i * from_stride]);
  }
}

template <size_t... pairs>
constexpr std::array<Convert, sizeof...(pairs)> make_table(std::index_sequence<pairs...>) {
  return {convert<std::tuple_element_t<pairs / kDTypes, Types>, std::tuple_element_t<pairs % kDTypes, Types>>...};
}

constexpr auto kTable = make_table(std::make_index_sequence<kDTypes * kDTypes>());

}  // namespace

Convert converter(DType from, DType to) { return kTable[static_cast<int>(from) * kDTypes + static_cast<int>(to)]; }

}  // namespace wherry
