#include "cpu/random.h"

#include <cmath>

#include "cpu/convert.h"
#include "formulas.h"

namespace wherry {
namespace {

constexpr int64_t kRun = 512;

// Calls draw(key, first, values, count) for runs of the output, and converts the values to its dtype.
template <class T, class Draw>
void fill(const Call& call, DType dtype, Draw draw) {
  const uint64_t key = *call.operands[0].as<uint64_t>();
  const Operand& output = call.operands[call.count - 1];
  const Convert convert = converter(dtype, output.dtype());
  parallel_ranges(output.numel(), kGrain / 2, [&](int64_t first, int64_t last) {
    T values[kRun];
    for (; first < last; first += kRun) {
      const int64_t count = std::min(kRun, last - first);
      draw(key, first, values, count);
      convert(reinterpret_cast<const char*>(values), 1, output.at(first), 1, count);
    }
  });
}

// Box and Muller's transform; each pair of elements shares a radius and an angle.
void draw_normal(uint64_t key, int64_t first, float* values, int64_t count) {
  int32_t radii[kRun / 2], angles[kRun / 2];
  const int64_t pairs = divide_up(count, 2);
  for (int64_t i = 0; i < pairs; ++i) {
    const uint64_t bits = random_bits(key, first / 2 + i);
    radii[i] = bits >> 33, angles[i] = bits;
  }
  for (int64_t i = 0; i < pairs; ++i) {
    const float radius = std::sqrt(-2 * formula::log_float32((radii[i] + 0.5f) * 0x1p-31f));
    const float angle = angles[i] * float(M_PI * 0x1p-31);
    values[2 * i] = radius * formula::cos_float32_quick(angle);
    values[2 * i + 1] = radius * formula::sin_float32_quick(angle);
  }
}

}  // namespace

// The state is (seed, keys drawn so far).
WHERRY_KERNEL(draw_key) {
  uint64_t* state = call.operands[0].as<uint64_t>();
  *call.operands[1].as<uint64_t>() = random_bits(random_bits(state[0], 0), state[1]++);
}

// Settings: the significant bits of the output's dtype, so that nothing rounds up to 1.
WHERRY_KERNEL(uniform) {
  const int bits = call.settings[0];
  const double unit = std::ldexp(1.0, -bits);
  fill<double>(call, DType::Float64, [&](uint64_t key, int64_t first, double* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) values[i] = int64_t(random_bits(key, first + i) >> (64 - bits)) * unit;
  });
}

WHERRY_KERNEL(normal) {
  if (call.operands[1].dtype() != DType::Float64) return fill<float>(call, DType::Float32, draw_normal);
  fill<double>(call, DType::Float64, [](uint64_t key, int64_t first, double* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      auto uniform = [&](int which) { return ((random_bits(key, 2 * (first + i) + which) >> 11) + 0.5) * 0x1p-53; };
      values[i] = std::sqrt(-2 * std::log(uniform(0))) * std::cos(2 * M_PI * uniform(1));
    }
  });
}

// Settings: the lowest value and one past the highest.
WHERRY_KERNEL(integers) {
  const uint64_t low = call.settings[0], range = call.settings[1] - low;
  fill<int64_t>(call, DType::Int64, [&](uint64_t key, int64_t first, int64_t* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      values[i] = low + (static_cast<__uint128_t>(random_bits(key, first + i)) * range >> 64);
  });
}

// Operands: input, key, streams, output. Settings: probability, the features of a row.
WHERRY_KERNEL(dropout) {
  const Operand &input = call.operands[0], &output = call.operands[3];
  const Dropout dropout(call.operands[1], call.operands[2], call.settings[0]);
  const int64_t width = call.settings[1];
  parallel_ranges(input.numel(), kGrain, [&](int64_t first, int64_t last) {
    float buffer[kRun];
    for (int64_t count; first < last; first += count) {
      const int64_t feature = first % width;
      count = std::min({kRun, last - first, width - feature});
      float* results = floats_for(output, first, buffer);
      dropout.apply(first / width, feature, read_floats(input, first, count, buffer), results, count);
      write_floats(results, output, first, count);
    }
  });
}

}  // namespace wherry
