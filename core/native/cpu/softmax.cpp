// Softmax and cross-entropy over contiguous rows. Settings start with the rows and their width.
#include <stdexcept>
#include <string>

#include "cpu/convert.h"
#include "cpu/simd.h"
#include "formulas.h"

namespace wherry {
namespace {

// Calls body(row, its values, a buffer), with two more buffers after that one.
template <class Body>
void for_rows(const Call& call, const Operand& input, Body body) {
  const int64_t width = call.settings[1];
  parallel_ranges(call.settings[0], rows_per_task(2 * width), [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    float* buffers = scratch.take(3 * width);
    for (int64_t row = first; row < last; ++row)
      body(row, read_floats(input, row * width, width, buffers), buffers + width);
  });
}

float exponentials(const float* values, float shift, float* results, int64_t width) {
  WHERRY_INDEPENDENT
  for (int64_t i = 0; i < width; ++i) results[i] = formula::exp_float32(values[i] - shift);
  return sum_of(results, width);
}

// The class of a row, or -1 if the row is ignored.
int64_t class_of(const Operand& targets, int64_t row, int64_t classes, int64_t ignored) {
  const int64_t target = targets.as<int64_t>()[row];
  if (target == ignored) return -1;
  if (target >= 0 && target < classes) return target;
  throw std::out_of_range("cross_entropy: target " + std::to_string(target) + " is out of bounds for " +
                          std::to_string(classes) + " classes");
}

// The largest logit and the log of the sum are kept apart: added, a large logit would round the other away.
struct Normaliser {
  float largest, log_sum;
};

}  // namespace

// Settings end with whether to take the log.
WHERRY_KERNEL(softmax) {
  const Operand& output = call.operands[1];
  const int64_t width = call.settings[1];
  for_rows(call, call.operands[0], [&](int64_t row, const float* values, float* buffer) {
    float* results = floats_for(output, row * width, buffer);
    const float largest = largest_of(values, width), sum = exponentials(values, largest, results, width);
    if (call.settings[2]) {
      const float log_sum = std::log(sum);
      for (int64_t i = 0; i < width; ++i) results[i] = values[i] - largest - log_sum;
    } else {
      const float scale = 1 / sum;
      for (int64_t i = 0; i < width; ++i) results[i] *= scale;
    }
    write_floats(results, output, row * width, width);
  });
}

// Operands: the gradient, the forward result; the gradient of the input.
WHERRY_KERNEL(softmax_backward) {
  const Operand& output = call.operands[2];
  const int64_t width = call.settings[1];
  for_rows(call, call.operands[0], [&](int64_t row, const float* gradient, float* buffer) {
    const float* forward = read_floats(call.operands[1], row * width, width, buffer + width);
    float* results = floats_for(output, row * width, buffer);
    if (call.settings[2]) {
      const float sum = sum_of(gradient, width);
      for (int64_t i = 0; i < width; ++i) results[i] = gradient[i] - formula::exp_float32(forward[i]) * sum;
    } else {
      const float mean = dot(gradient, forward, width);
      for (int64_t i = 0; i < width; ++i) results[i] = forward[i] * (gradient[i] - mean);
    }
    write_floats(results, output, row * width, width);
  });
}

// Operands: logits, targets; float32 losses, normalisers. Settings end with the ignored class and the smoothing.
WHERRY_KERNEL(cross_entropy) {
  const int64_t width = call.settings[1];
  const float smoothing = reinterpret<double>(call.settings[3]);
  for_rows(call, call.operands[0], [&](int64_t row, const float* logits, float* buffer) {
    float& loss = call.operands[2].as<float>()[row] = 0;
    Normaliser& normaliser = call.operands[3].as<Normaliser>()[row] = {};
    const int64_t target = class_of(call.operands[1], row, width, call.settings[2]);
    if (target < 0) return;
    const float largest = largest_of(logits, width);
    normaliser = {largest, std::log(exponentials(logits, largest, buffer, width))};
    loss = normaliser.log_sum + (1 - smoothing) * (largest - logits[target]);
    if (smoothing > 0) loss += smoothing * fold(width, 0, plus, [=](auto x) { return largest - x; }, logits) / width;
  });
}

// Operands: the float32 gradient of the losses, logits, targets, normalisers; the gradient of the logits.
WHERRY_KERNEL(cross_entropy_backward) {
  const Operand& output = call.operands[4];
  const int64_t width = call.settings[1];
  const float smoothing = reinterpret<double>(call.settings[3]), spread = smoothing / width;
  for_rows(call, call.operands[1], [&](int64_t row, const float* logits, float* buffer) {
    float* results = floats_for(output, row * width, buffer);
    const int64_t target = class_of(call.operands[2], row, width, call.settings[2]);
    if (target < 0) {
      std::fill_n(results, width, 0.0f);
    } else {
      const float gradient = call.operands[0].as<float>()[row * call.operands[0].stride(0)];
      const Normaliser normaliser = call.operands[3].as<Normaliser>()[row];
      for (int64_t i = 0; i < width; ++i) {
        results[i] = gradient * (formula::exp_float32(logits[i] - normaliser.largest - normaliser.log_sum) - spread);
      }
      results[target] -= gradient * (1 - smoothing);
    }
    write_floats(results, output, row * width, width);
  });
}

}  // namespace wherry
