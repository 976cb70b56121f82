// Conversions between dtypes. Kernels compute in float and convert other types as they load and store.
#pragma once

#include "cpu/library.h"

namespace wherry {

inline uint32_t bfloat16_bits(float value) {
  const uint32_t bits = reinterpret<uint32_t>(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Strides count elements.
using Convert = void (*)(const char* from, int64_t from_stride, char* to, int64_t to_stride, int64_t count);

Convert converter(DType from, DType to);

// Kernels take bf16 in runs, between which they compute, and the hardware then fetches too late. So each line that is
// converted asks for the one that lies so many bytes on.
constexpr int64_t kAhead = 4096;

template <class Each>
inline void by_lines(const char* halves, int64_t count, int64_t ahead, Each each) {
  int64_t at = 0;
  for (; at + 32 <= count; at += 32) {
    fetch_ahead(halves + 2 * at + ahead, 1);
    WHERRY_INDEPENDENT
    for (int64_t i = 0; i < 32; ++i) each(at + i);
  }
  WHERRY_INDEPENDENT
  for (; at < count; ++at) each(at);
}

// `count` contiguous elements as floats: in place if they are floats, and otherwise in `buffer`.
inline const float* read_floats(const Operand& source, int64_t first, int64_t count, float* buffer,
                                int64_t ahead = kAhead) {
  if (source.dtype() == DType::Float32) return source.as<float>() + first;
  if (source.dtype() == DType::BFloat16) {
    const uint16_t* halves = source.as<uint16_t>() + first;
    by_lines(source.at(first), count, ahead,
             [=](int64_t i) { buffer[i] = reinterpret<float>(uint32_t{halves[i]} << 16); });
  } else {
    converter(source.dtype(), DType::Float32)(source.at(first), 1, reinterpret_cast<char*>(buffer), 1, count);
  }
  return buffer;
}

// Where to compute floats that write_floats will then put at `first`.
inline float* floats_for(const Operand& target, int64_t first, float* buffer) {
  return target.dtype() == DType::Float32 ? target.as<float>() + first : buffer;
}

inline void write_floats(const float* values, const Operand& target, int64_t first, int64_t count,
                         int64_t ahead = kAhead) {
  if (target.dtype() == DType::BFloat16) {
    uint16_t* const halves = target.as<uint16_t>() + first;
    return by_lines(target.at(first), count, ahead, [=](int64_t i) { halves[i] = bfloat16_bits(values[i]); });
  }
  const char* source = reinterpret_cast<const char*>(values);
  if (source != target.at(first)) converter(DType::Float32, target.dtype())(source, 1, target.at(first), 1, count);
}

// Calls body with a float, a double or an int64, for a kernel whose rule has widened its input to one of those.
template <class Body>
void by_wide_type(DType dtype, Body body) {
  dtype == DType::Float32 ? body(float{}) : dtype == DType::Float64 ? body(double{}) : body(int64_t{});
}

inline double read_number(const Operand& source) {
  double value;
  converter(source.dtype(), DType::Float64)(source.data, 1, reinterpret_cast<char*>(&value), 1, 1);
  return value;
}

}  // namespace wherry
