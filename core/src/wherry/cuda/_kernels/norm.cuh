// norm(residual + dropout(input)) * weight + bias over contiguous rows: layer norm if centred, else RMS norm.
// A block holds one row in its registers, as `runs` runs of 4 for each thread. An absent operand is null.
#pragma once

#include "blocks.cuh"
#include "random.cuh"

namespace wherry {

using Four = Pack<float, 4>;

struct Statistics {
  float mean, inverse_deviation;
};

inline int column_of(int run) { return (run * blockDim.x + threadIdx.x) * 4; }

// Zeros if it is absent.
template <class T>
inline Stored<T, 4> fetch_run(const T* data, Index start, int run, int width) {
  return fetch<4>(data, start + column_of(run), data ? width - column_of(run) : 0);
}

template <class T>
inline void write_run(const Four& values, T* data, Index start, int run, int width) {
  if (data) write(values, data, start + column_of(run), width - column_of(run));
}

template <int runs, class In, class Weight, class Bias, class Residual, class Out>
__global__ void norm(Dropout dropout, const In* input, const Weight* weight, const Bias* bias, const Residual* residual,
                     Out* output, Out* total, Statistics* statistics, int width, Index centred, double epsilon) {
  const Index start = Index(blockIdx.x) * width;
  Four values[runs];
  Stored<Weight, 4> weights[runs];
  Stored<Bias, 4> biases[runs];
  float sum = 0, squares = 0;
  WHERRY_EACH(run, runs) {
    const auto own = fetch_run(input, start, run, width);
    const auto skipped = fetch_run(residual, start, run, width);
    weights[run] = fetch_run(weight, 0, run, width), biases[run] = fetch_run(bias, 0, run, width);
    values[run] = cast_all<float, 4>(own);
    if (residual) {
      const Dropout::Row mask = dropout.row(blockIdx.x);
      WHERRY_EACH(i, 4) {
        if (dropout) values[run][i] *= dropout.factor(mask, column_of(run) + i);
        values[run][i] = cast<float>(cast<Out>(values[run][i] + cast<float>(skipped[i])));  // as backward will see it
      }
      write_run(values[run], total, start, run, width);
    }
    WHERRY_EACH(i, 4) sum += values[run][i];
  }
  const float mean = centred ? block_fold(sum, Plus()) / width : 0;
  WHERRY_EACH(run, runs) WHERRY_EACH(i, 4) {
    values[run][i] -= mean;
    if (column_of(run) + i < width) squares += values[run][i] * values[run][i];
  }
  const float scale = rsqrtf(block_fold(squares, Plus()) / width + float(epsilon));
  if (threadIdx.x == 0) statistics[blockIdx.x] = {mean, scale};
  WHERRY_EACH(run, runs) {
    WHERRY_EACH(i, 4) {
      const float gain = weight ? cast<float>(weights[run][i]) : 1;
      values[run][i] = values[run][i] * scale * gain + cast<float>(biases[run][i]);
    }
    write_run(values[run], output, start, run, width);
  }
}

// A block takes every gridDim.x-th row, and leaves its share of the weight's and the bias's gradients in `partial`.
template <int runs, class Out, class Weight, class In, class Residual>
__global__ void norm_backward(Dropout dropout, const Out* grad, const Out* grad_total, const Out* total,
                              const Weight* weight, const Statistics* statistics, In* for_input, Residual* for_residual,
                              float* partial, Index rows, int width, Index centred) {
  Four weights[runs], for_weight[runs] = {}, for_bias[runs] = {};
  WHERRY_EACH(run, runs)
  weights[run] = weight ? cast_all<float, 4>(fetch_run(weight, 0, run, width)) : Four{1, 1, 1, 1};
  for (Index row = blockIdx.x; row < rows; row += gridDim.x) {
    const Index start = row * width;
    const Statistics own = statistics[row];
    Four normal[runs], scaled[runs];
    Stored<Out, 4> more[runs];
    float sums[2] = {};
    WHERRY_EACH(run, runs) {
      const auto gradients = fetch_run(grad, start, run, width), values = fetch_run(total, start, run, width);
      more[run] = fetch_run(grad_total, start, run, width);
      WHERRY_EACH(i, 4) {
        const float x = (cast<float>(values[i]) - own.mean) * own.inverse_deviation, g = cast<float>(gradients[i]);
        for_weight[run][i] += g * x, for_bias[run][i] += g;
        normal[run][i] = x, scaled[run][i] = g * weights[run][i];
        sums[0] += scaled[run][i], sums[1] += scaled[run][i] * x;
      }
    }
    const Dropout::Row mask = dropout.row(row);
    block_fold(sums, Plus());
    const float shift = centred ? sums[0] / width : 0, slope = sums[1] / width;
    WHERRY_EACH(run, runs) {
      Four results;
      WHERRY_EACH(i, 4) {
        results[i] =
            (scaled[run][i] - shift - normal[run][i] * slope) * own.inverse_deviation + cast<float>(more[run][i]);
      }
      write_run(results, for_residual, start, run, width);
      if (dropout) WHERRY_EACH(i, 4) results[i] *= dropout.factor(mask, column_of(run) + i);
      write_run(results, for_input, start, run, width);
    }
  }
  WHERRY_EACH(run, runs) {
    write_run(for_weight[run], partial, Index(2 * blockIdx.x) * width, run, width);
    write_run(for_bias[run], partial, Index(2 * blockIdx.x + 1) * width, run, width);
  }
}

template <class T>
__global__ void norm_totals(const float* partial, Index count, Index width, T* for_weight, T* for_bias) {
  column_totals(partial, count, width,
                [=](Index column, float a, float b) { for_weight[column] = a, for_bias[column] = b; });
}

}  // namespace wherry
