// Batch norm over contiguous [rows, channels]: partial sums, their totals, then one pass that applies them.
// A thread keeps to kWidth channels. The sums go from the last row to the first and the other pass back, so that each
// starts with what the kernel before it left in the cache.
#pragma once

#include "blocks.cuh"

namespace wherry {

constexpr int kThreads = 256, kRowsAtOnce = 4;

template <class T>
struct Batch {
  static constexpr int kWidth = 16 / sizeof(T);
  using Floats = Pack<float, kWidth>;

  Index rows, channels;
  double epsilon;
  Index training, relu;

  int channel() const { return thread_number() * kWidth; }
  int count() const { return channels - channel(); }

  template <class U>
  Floats by_channel(const U* values, float otherwise = 0) const {
    Floats result = read<float, kWidth>(values, channel(), values ? count() : 0);
    if (!values) WHERRY_EACH(i, kWidth) result[i] = otherwise;
    return result;
  }

  // Calls body(offset, the values of each source), with several rows' loads in flight. A null source gives zeros.
  template <bool backwards, int n, class Body>
  void for_rows(const T* const (&sources)[n], Body body) const {
    const Index step = gridDim.y * blockDim.y;
    for (Index first = blockIdx.y * blockDim.y + threadIdx.y; first < rows && count() > 0;
         first += kRowsAtOnce * step) {
      auto offset = [&](int k) {
        return (backwards ? rows - 1 - first - k * step : first + k * step) * channels + channel();
      };
      Stored<T, kWidth> values[kRowsAtOnce][n];
      WHERRY_EACH(k, kRowsAtOnce) WHERRY_EACH(s, n) {
        values[k][s] = {};
        if (sources[s] && first + k * step < rows) values[k][s] = fetch<kWidth>(sources[s], offset(k), count());
      }
      WHERRY_EACH(k, kRowsAtOnce) if (first + k * step < rows) body(offset(k), values[k]);
    }
  }

  // Into [gridDim.y, 2, channels].
  void store_partial(Pack<Floats, 2> sums, float* partial) const {
    sums = tree_fold<kThreads>(sums, threadIdx.y, blockDim.y, blockDim.x, [](auto a, const auto& b) {
      WHERRY_EACH(which, 2) WHERRY_EACH(i, kWidth) a[which][i] += b[which][i];
      return a;
    });
    if (threadIdx.y == 0)
      WHERRY_EACH(which, 2) write(sums[which], partial, (2 * blockIdx.y + which) * channels + channel(), count());
  }

  // Sums around a value from the middle of the batch lose nothing to cancellation.
  const T* centres(const T* input) const { return input + rows / 2 * channels; }
};

// The same expression forward and backward, so that both find the same side of the ReLU.
inline float normalised(float x, float mean, float slope, float shift) { return fmaf(x - mean, slope, shift); }

template <class T>
__global__ void __launch_bounds__(kThreads, 2) batch_sums(Batch<T> batch, const T* input, float* partial) {
  const auto centre = batch.by_channel(batch.centres(input));
  Pack<typename Batch<T>::Floats, 2> sums{};
  const T* const sources[] = {input};
  batch.template for_rows<true>(sources, [&](Index, const auto* values) {
    WHERRY_EACH(i, batch.kWidth) {
      const float x = cast<float>(values[0][i]) - centre[i];
      sums[0][i] += x, sums[1][i] += x * x;
    }
  });
  batch.store_partial(sums, partial);
}

template <class T>
__global__ void batch_statistics(Batch<T> batch, const T* input, const float* partial, Index slabs, float* mean,
                                 float* variance) {
  column_totals(partial, slabs, batch.channels, [=](Index channel, float sum, float squares) {
    const float error = sum / batch.rows, spread = squares / batch.rows - error * error;
    mean[channel] = cast<float>(batch.centres(input)[channel]) + error, variance[channel] = spread < 0 ? 0 : spread;
  });
}

template <class T>
struct Normalisation {
  const float *weight, *bias, *means, *variances;

  auto slopes(const Batch<T>& batch) const {
    auto slope = batch.by_channel(weight, 1);
    const auto variance = batch.by_channel(variances);
    WHERRY_EACH(i, batch.kWidth) slope[i] *= rsqrtf(variance[i] + float(batch.epsilon));
    return slope;
  }
};

template <class T, bool adds>
__global__ void __launch_bounds__(kThreads, 2)
    batch_apply(Batch<T> batch, Normalisation<T> norm, const T* input, const T* residual, T* out) {
  const auto mean = batch.by_channel(norm.means), slope = norm.slopes(batch), shift = batch.by_channel(norm.bias);
  const T* const sources[] = {input, adds ? residual : nullptr};
  batch.template for_rows<false>(sources, [&](Index offset, const auto* values) {
    typename Batch<T>::Floats results;
    WHERRY_EACH(i, batch.kWidth) {
      results[i] = normalised(cast<float>(values[0][i]), mean[i], slope[i], shift[i]);
      if (adds) results[i] += cast<float>(values[1][i]);
      if (batch.relu && results[i] < 0) results[i] = 0;
    }
    write(results, out, offset, batch.count());
  });
}

// How backward knows where the ReLU gave 0: not at all, from the result, or by normalising the input again.
enum class Gate { kNone, kResult, kInput };

// Calls body(offset, the gradient behind the ReLU, the input less its mean).
template <Gate gate, bool backwards, class T, class Body>
inline void for_gradients(const Batch<T>& batch, const Normalisation<T>& norm, const T* grad, const T* input,
                          const T* result, Body body) {
  const auto mean = batch.by_channel(norm.means), slope = norm.slopes(batch), shift = batch.by_channel(norm.bias);
  const T* const sources[] = {grad, input, gate == Gate::kResult ? result : nullptr};
  batch.template for_rows<backwards>(sources, [&](Index offset, const auto* values) {
    auto g = cast_all<float, Batch<T>::kWidth>(values[0]), x = cast_all<float, Batch<T>::kWidth>(values[1]);
    WHERRY_EACH(i, batch.kWidth) {
      if (gate == Gate::kResult && cast<float>(values[2][i]) <= 0) g[i] = 0;
      if (gate == Gate::kInput && normalised(x[i], mean[i], slope[i], shift[i]) <= 0) g[i] = 0;
      x[i] -= mean[i];
    }
    body(offset, g, x);
  });
}

template <class T, Gate gate>
__global__ void __launch_bounds__(kThreads, 2)
    batch_gradient_sums(Batch<T> batch, Normalisation<T> norm, const T* grad, const T* input, const T* result, T* gated,
                        float* partial) {
  Pack<typename Batch<T>::Floats, 2> sums{};
  for_gradients<gate, true>(batch, norm, grad, input, result, [&](Index offset, const auto& g, const auto& x) {
    WHERRY_EACH(i, batch.kWidth) sums[0][i] += g[i], sums[1][i] += g[i] * x[i];
    if (gate == Gate::kResult) write(g, gated, offset, batch.count());
  });
  batch.store_partial(sums, partial);
}

template <class T>
__global__ void batch_gradient_totals(Batch<T> batch, const float* variance, const float* partial, Index slabs,
                                      float* for_weight, float* for_bias) {
  column_totals(partial, slabs, batch.channels, [=](Index channel, float sum, float products) {
    for_weight[channel] = products * rsqrtf(variance[channel] + float(batch.epsilon)), for_bias[channel] = sum;
  });
}

template <class T, Gate gate>
__global__ void __launch_bounds__(kThreads, 2)
    batch_gradient(Batch<T> batch, Normalisation<T> norm, const T* grad, const T* input, const T* result,
                   const float* for_weight, const float* for_bias, T* out) {
  const auto gain = norm.slopes(batch), variance = batch.by_channel(norm.variances);
  auto tilt = batch.by_channel(for_weight), level = batch.by_channel(for_bias);
  const float share = batch.training ? 1.0f / batch.rows : 0;
  WHERRY_EACH(i, batch.kWidth) tilt[i] *= share * rsqrtf(variance[i] + float(batch.epsilon)), level[i] *= share;
  for_gradients<gate, false>(batch, norm, grad, input, result, [&](Index offset, auto g, const auto& x) {
    WHERRY_EACH(i, batch.kWidth) g[i] = (g[i] - level[i] - x[i] * tilt[i]) * gain[i];
    write(g, out, offset, batch.count());
  });
}

template <class T>
__global__ void track_statistics(T* running_mean, T* running_variance, const T* mean, const T* variance, Index channels,
                                 double momentum, double correction) {
  const Index i = thread_number();
  if (i >= channels || (mean[i] + variance[i]) * 0 != 0) return;
  running_mean[i] += T(momentum) * (mean[i] - running_mean[i]);
  running_variance[i] += T(momentum) * (variance[i] * T(correction) - running_variance[i]);
}

}  // namespace wherry
