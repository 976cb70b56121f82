// Softmax and cross-entropy over contiguous rows, one block to a row. A second pass finds its row in the cache.
#pragma once

#include "blocks.cuh"

namespace wherry {

constexpr int kRun = 8;

// Calls body(column, elements left) for this thread's share of the block's row.
template <class Body>
inline void for_runs(Index width, Body body) {
#pragma unroll 2
  for (Index column = threadIdx.x * kRun; column < width; column += blockDim.x * kRun) body(column, width - column);
}

inline float quick_exp(float x) { return quick_exp2(x * kLog2E); }

// The largest logit and the log of the sum are kept apart: added, a large logit would round the other away.
struct Normaliser {
  float largest, log_sum;
};

// In one pass, with each thread's sum rescaled as its largest value grows. `plain_sum` gets the sum of the logits.
template <class T>
inline Normaliser normaliser_of(const T* row, Index width, float* plain_sum = nullptr) {
  float largest = -3.4028235e38f, sums[2] = {};
  for_runs(width, [&](Index column, Index count) {
    const auto values = read<float, kRun>(row, column, count);
    float top = largest;
    WHERRY_EACH(i, kRun) if (i < count) top = fmaxf(top, values[i]);
    sums[0] *= quick_exp(largest - top);
    WHERRY_EACH(i, kRun) if (i < count) sums[0] += quick_exp(values[i] - top), sums[1] += values[i];
    largest = top;
  });
  const float top = block_fold(largest, Larger());
  sums[0] *= quick_exp(largest - top);
  block_fold(sums, Plus());
  if (plain_sum) *plain_sum = sums[1];
  return {top, sums[0] == 0 ? not_a_number<float>() : logf(sums[0])};
}

template <class T>
__global__ void softmax(const T* in, T* out, Index width, Index log) {
  const Index start = blockIdx.x * width;
  const Normaliser normaliser = normaliser_of(in + start, width);
  for_runs(width, [&](Index column, Index count) {
    auto values = read<float, kRun>(in, start + column, count);
    WHERRY_EACH(i, kRun) {
      values[i] = values[i] - normaliser.largest - normaliser.log_sum;
      if (!log) values[i] = quick_exp(values[i]);
    }
    write(values, out, start + column, count);
  });
}

template <class G, class T>
__global__ void softmax_backward(const G* grad, const T* forward, T* out, Index width, Index log) {
  const Index start = blockIdx.x * width;
  float sum = 0;
  for_runs(width, [&](Index column, Index count) {
    const auto g = read<float, kRun>(grad, start + column, count),
               y = read<float, kRun>(forward, start + column, count);
    WHERRY_EACH(i, kRun) sum += log ? g[i] : g[i] * y[i];
  });
  sum = block_fold(sum, Plus());
  for_runs(width, [&](Index column, Index count) {
    auto g = read<float, kRun>(grad, start + column, count), y = read<float, kRun>(forward, start + column, count);
    WHERRY_EACH(i, kRun) g[i] = log ? g[i] - quick_exp(y[i]) * sum : y[i] * (g[i] - sum);
    write(g, out, start + column, count);
  });
}

struct Classes {
  Fault fault;
  const Index* targets;
  Index width, ignored;
  double smoothing;

  // Of the block's row, or -1 if that is left out.
  Index target() const {
    const Index own = targets[blockIdx.x];
    const bool valid = own >= 0 && own < width;
    if (!valid && own != ignored && threadIdx.x == 0) fault.report(Fault::kTarget, own, width);
    return valid && own != ignored ? own : -1;
  }
};

template <class T>
__global__ void cross_entropy(Classes classes, const T* logits, float* losses, Normaliser* normalisers) {
  const Index target = classes.target();
  const float smoothing = classes.smoothing;
  logits += blockIdx.x * classes.width;
  float loss = 0, sum;
  Normaliser normaliser{};
  if (target >= 0) {
    normaliser = normaliser_of(logits, classes.width, &sum);
    loss = normaliser.log_sum + (1 - smoothing) * (normaliser.largest - cast<float>(logits[target]));
    if (smoothing > 0) loss += smoothing * (normaliser.largest - sum / classes.width);
  }
  if (threadIdx.x == 0) losses[blockIdx.x] = loss, normalisers[blockIdx.x] = normaliser;
}

template <class T>
__global__ void cross_entropy_backward(Classes classes, const float* grad, Index grad_stride, const T* logits,
                                       const Normaliser* normalisers, T* out) {
  const Index target = classes.target(), start = blockIdx.x * classes.width;
  const float gradient = grad[blockIdx.x * grad_stride], smoothing = classes.smoothing,
              spread = smoothing / classes.width;
  const Normaliser normaliser = normalisers[blockIdx.x];
  for_runs(classes.width, [&](Index column, Index count) {
    Pack<float, kRun> values{};
    if (target >= 0) {
      values = read<float, kRun>(logits, start + column, count);
      WHERRY_EACH(i, kRun) {
        const float wanted = column + i == target ? 1 - smoothing + spread : spread;
        values[i] = gradient * (quick_exp(values[i] - normaliser.largest - normaliser.log_sum) - wanted);
      }
    }
    write(values, out, start + column, count);
  });
}

}  // namespace wherry
