// norm(residual + dropout(input)) * weight + bias over contiguous rows: layer norm if centred, else RMS norm.
// Settings: rows, width, the dropout probability, centred, then epsilon forward and the rows of a slab backward.
#include <cmath>

#include "cpu/convert.h"
#include "cpu/random.h"
#include "cpu/simd.h"

namespace wherry {
namespace {

struct Statistics {
  float mean, inverse_deviation;
};

const float* read_or_fill(const Operand& source, int64_t width, float filler, float* buffer) {
  if (source) return read_floats(source, 0, width, buffer);
  std::fill_n(buffer, width, filler);
  return buffer;
}

}  // namespace

// Operands: input, weight, bias, residual, key, streams; output, total (with a residual), statistics.
WHERRY_KERNEL(norm) {
  const Operand *operands = call.operands, &input = operands[0], &residual = operands[3];
  const Operand &output = operands[6], &total = operands[7];
  const int64_t rows = call.settings[0], width = call.settings[1];
  const Dropout dropout(operands[4], operands[5], call.settings[2]);
  const bool centred = call.settings[3];
  const float epsilon = reinterpret<double>(call.settings[4]);

  parallel_ranges(rows, rows_per_task(width), [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    float* buffers = scratch.take(4 * width);
    const float* weight = read_or_fill(operands[1], width, 1, buffers + 2 * width);
    const float* bias = read_or_fill(operands[2], width, 0, buffers + 3 * width);
    for (int64_t row = first; row < last; ++row) {
      const int64_t at = row * width;
      const float* values = read_floats(input, at, width, buffers);
      if (residual) {
        float* sums = floats_for(total, at, buffers);
        if (dropout) dropout.apply(row, 0, std::exchange(values, sums), sums, width);
        const float* skipped = read_floats(residual, at, width, buffers + width);
        WHERRY_INDEPENDENT
        for (int64_t i = 0; i < width; ++i) sums[i] = values[i] + skipped[i];
        write_floats(sums, total, at, width);
        values = read_floats(total, at, width, buffers);  // as rounded, which is what backward will see
      }
      const float mean = centred ? sum_of(values, width) / width : 0;
      const float variance = fold(width, 0, plus, [=](auto x) { return (x - mean) * (x - mean); }, values) / width;
      const float scale = 1 / std::sqrt(variance + epsilon);
      operands[8].as<Statistics>()[row] = {mean, scale};
      float* results = floats_for(output, at, buffers);
      WHERRY_INDEPENDENT
      for (int64_t i = 0; i < width; ++i) results[i] = (values[i] - mean) * scale * weight[i] + bias[i];
      write_floats(results, output, at, width);
    }
  });
}

// Operands: the gradients of output and total, total, weight, statistics, key, streams; the gradients of input and
// residual, and those of weight and bias as float32 [slabs, width].
WHERRY_KERNEL(norm_backward) {
  const Operand *operands = call.operands, &for_input = operands[7], &for_residual = operands[8];
  const int64_t rows = call.settings[0], width = call.settings[1], slab = call.settings[4];
  const Dropout dropout(operands[5], operands[6], call.settings[2]);
  const bool centred = call.settings[3];

  parallel_ranges(rows, slab, [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    float *buffers = scratch.take(4 * width), *normal = buffers + width, *scaled = buffers + 2 * width;
    const float* weight = read_or_fill(operands[3], width, 1, buffers + 3 * width);
    float* for_weight = operands[9].as<float>() + first / slab * width;
    float* for_bias = operands[10].as<float>() + first / slab * width;
    std::fill_n(for_weight, width, 0.0f);
    std::fill_n(for_bias, width, 0.0f);
    for (int64_t row = first; row < last; ++row) {
      const int64_t at = row * width;
      const float mean = operands[4].as<Statistics>()[row].mean;
      const float scale = operands[4].as<Statistics>()[row].inverse_deviation;
      const float* gradient = read_floats(operands[0], at, width, scaled);
      const float* values = read_floats(operands[2], at, width, normal);
      WHERRY_INDEPENDENT
      for (int64_t i = 0; i < width; ++i) {
        const float x = (values[i] - mean) * scale, g = gradient[i];
        for_weight[i] += g * x, for_bias[i] += g;
        normal[i] = x, scaled[i] = g * weight[i];
      }
      const float shift = centred ? sum_of(scaled, width) / width : 0, slope = dot(scaled, normal, width) / width;
      float* results = floats_for(for_residual ? for_residual : for_input, at, scaled);
      WHERRY_INDEPENDENT
      for (int64_t i = 0; i < width; ++i) results[i] = (scaled[i] - shift - normal[i] * slope) * scale;
      if (operands[1]) {
        const float* more = read_floats(operands[1], at, width, buffers);
        for (int64_t i = 0; i < width; ++i) results[i] += more[i];
      }
      if (for_residual) write_floats(results, for_residual, at, width);
      if (dropout) {
        float* dropped = floats_for(for_input, at, buffers);
        dropout.apply(row, 0, std::exchange(results, dropped), dropped, width);
      }
      write_floats(results, for_input, at, width);
    }
  });
}

}  // namespace wherry
