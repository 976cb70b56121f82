// Kernels over whole lists of dense tensors, cut into chunks so that small and large ones share the threads.
#include <cfloat>
#include <cmath>
#include <vector>

#include "cpu/convert.h"
#include "cpu/simd.h"

namespace wherry {
namespace {

constexpr int64_t kChunk = 1 << 16;
constexpr int64_t kRun = 512;

class Chunks {
 public:
  Chunks(const Operand* tensors, int64_t count) : tensors_(tensors), starts_(count + 1) {
    for (int64_t i = 0; i < count; ++i) {
      starts_[i + 1] = starts_[i] + divide_up(tensors[i].numel(), kChunk);
      elements_ += tensors[i].numel();
    }
  }

  int64_t count() const { return starts_.back(); }

  // Calls body(chunk, tensor, first element, count) for runs of at most kRun, in order within a chunk.
  template <class Body>
  void for_runs(Body body) const {
    parallel_ranges(count(), elements_ < kGrain ? count() + 1 : 1, [&](int64_t first_chunk, int64_t last_chunk) {
      for (int64_t chunk = first_chunk; chunk < last_chunk; ++chunk) {
        const int64_t tensor = std::upper_bound(starts_.begin(), starts_.end(), chunk) - starts_.begin() - 1;
        const int64_t first = (chunk - starts_[tensor]) * kChunk;
        const int64_t last = std::min(first + kChunk, tensors_[tensor].numel());
        for (int64_t at = first; at < last; at += kRun) body(chunk, tensor, at, std::min(kRun, last - at));
      }
    });
  }

 private:
  const Operand* tensors_;
  std::vector<int64_t> starts_;
  int64_t elements_ = 0;
};

bool all_zero(const float* a, const float* b, const float* c, int64_t count) {
  if (a[0] != 0 || b[0] != 0) return false;
  uint32_t bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    bits |= reinterpret<uint32_t>(a[i]) | reinterpret<uint32_t>(b[i]) | reinterpret<uint32_t>(c[i]);
  }
  return bits == 0;
}

}  // namespace

// Operands: the tensors; their joint 2-norm, float32.
WHERRY_KERNEL(total_norm) {
  const Chunks chunks(call.operands, call.count - 1);
  struct alignas(64) Sum {
    double value = 0;
  };
  std::vector<Sum> sums(chunks.count());
  chunks.for_runs([&](int64_t chunk, int64_t tensor, int64_t at, int64_t count) {
    float buffer[kRun];
    const float* values = read_floats(call.operands[tensor], at, count, buffer);
    sums[chunk].value += dot(values, values, count);
  });
  double total = 0;
  for (const Sum& sum : sums) total += sum.value;
  *call.operands[call.count - 1].as<float>() = std::sqrt(total);
}

// Operands: lists of parameters, gradients, first and second moments, and float32 step counts; then the learning
// rate, both betas, epsilon, the weight decay and a factor for the gradients. A factor that is not finite
// leaves everything as it was. Settings: the length of the lists, whether the decay is decoupled.
WHERRY_KERNEL(adam) {
  const int64_t tensors = call.settings[0];
  const Operand *parameters = call.operands, *gradients = parameters + tensors, *means = gradients + tensors;
  const Operand *squares = means + tensors, *steps = squares + tensors, *numbers = steps + tensors;
  const double rate = read_number(numbers[0]), beta1 = read_number(numbers[1]), beta2 = read_number(numbers[2]);
  const float epsilon = read_number(numbers[3]), decay = read_number(numbers[4]), scale = read_number(numbers[5]);
  if (!std::isfinite(scale)) return;
  const float shrink = call.settings[1] ? 1 - rate * decay : 1, penalty = call.settings[1] ? 0 : decay;
  const float mean_gain = 1 - beta1, square_keep = beta2, square_gain = 1 - beta2;

  std::vector<std::pair<float, float>> corrections(tensors);
  for (int64_t i = 0; i < tensors; ++i) {
    const double step = ++*steps[i].as<float>();
    corrections[i] = {rate / (1 - std::pow(beta1, step)), 1 / std::sqrt(1 - std::pow(beta2, step))};
  }

  Chunks(parameters, tensors).for_runs([=, &corrections](int64_t, int64_t tensor, int64_t at, int64_t count) {
    float buffers[4][kRun];
    const float* gradient = read_floats(gradients[tensor], at, count, buffers[0]);
    float* weight = const_cast<float*>(read_floats(parameters[tensor], at, count, buffers[1]));
    float* mean = const_cast<float*>(read_floats(means[tensor], at, count, buffers[2]));
    float* square = const_cast<float*>(read_floats(squares[tensor], at, count, buffers[3]));
    // Most rows of an embedding never get a gradient. Their update is exactly the decay, with two writes fewer.
    if (penalty == 0 && epsilon > 0 && all_zero(mean, gradient, square, count)) {
      for (int64_t i = 0; i < count; ++i) weight[i] *= shrink;
      return write_floats(weight, parameters[tensor], at, count);
    }
    const float step_size = corrections[tensor].first, square_correction = corrections[tensor].second;
    WHERRY_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      const float g = gradient[i] * scale + penalty * weight[i];
      const float m = mean[i] + mean_gain * (g - mean[i]), v = square_keep * square[i] + square_gain * g * g;
      weight[i] = weight[i] * shrink - step_size * m / (std::sqrt(v) * square_correction + epsilon);
      mean[i] = std::abs(m) < FLT_MIN ? 0 : m;  // a fading moment would turn subnormal, which some chips take slowly
      square[i] = v;
    }
    write_floats(weight, parameters[tensor], at, count);
    write_floats(mean, means[tensor], at, count);
    write_floats(square, squares[tensor], at, count);
  });
}

}  // namespace wherry
