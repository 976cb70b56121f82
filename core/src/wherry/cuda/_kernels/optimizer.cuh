// Kernels over lists of dense tensors. A list travels as the kernel's argument, and each block takes one chunk.
#pragma once

#include "blocks.cuh"

namespace wherry {

constexpr int kThreads = 256, kChunk = 4096, kListed = 256;

template <int columns>
struct List {
  struct Entry {
    Index first_chunk, numel;
    void* data[columns];
  };

  Index count;
  Entry entries[kListed];

  // The one that the block's chunk is in.
  int own() const {
    int low = 0;
    for (int high = count; high - low > 1;)
      (entries[(low + high) / 2].first_chunk > blockIdx.x ? high : low) = (low + high) / 2;
    return low;
  }

  // Calls body(element, elements left) for this thread's runs of 4.
  template <class Body>
  void for_runs(const Entry& entry, Body body) const {
    WHERRY_EACH(run, kChunk / (4 * kThreads)) {
      const Index at = (blockIdx.x - entry.first_chunk) * kChunk + (run * kThreads + threadIdx.x) * 4;
      body(at, entry.numel - at);
    }
  }
};

template <class From, class To>
__global__ void convert_all(const __grid_constant__ List<2> list) {
  const auto& entry = list.entries[list.own()];
  list.for_runs(entry, [&](Index at, Index count) {
    write(read<float, 4>(static_cast<const From*>(entry.data[0]), at, count), static_cast<To*>(entry.data[1]), at,
          count);
  });
}

template <class T>
__global__ void sum_squares(float* sums, const __grid_constant__ List<1> list) {
  const auto& entry = list.entries[list.own()];
  float sum = 0;
  list.for_runs(entry, [&](Index at, Index count) {
    const auto values = read<float, 4>(static_cast<const T*>(entry.data[0]), at, count);
    WHERRY_EACH(i, 4) sum += values[i] * values[i];
  });
  sum = block_fold(sum, Plus());
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

template <class T>
__global__ void root_of_sum(const float* sums, Index count, T* out) {
  double sum = 0;
#pragma unroll 8
  for (Index at = threadIdx.x; at < count; at += blockDim.x) sum += sums[at];
  sum = block_fold(sum, Plus());
  if (threadIdx.x == 0) *out = sqrt(sum);
}

// What one step needs for one tensor.
struct alignas(16) Update {
  float scale, shrink, penalty, epsilon, mean_gain, square_keep, square_gain, step_size, square_correction;
};

// Counts the step of each tensor in a list of float32 counts, unless the gradients' scale is not finite.
template <class T>
__global__ void begin_adam(Update* updates, Several<Any, 6> numbers, Index decoupled,
                           const __grid_constant__ List<1> list) {
  if (threadIdx.x >= list.count) return;
  double values[6];
  WHERRY_EACH(i, 6) values[i] = numbers.items[i].get<double>();
  const double rate = values[0], beta1 = values[1], beta2 = values[2], decay = values[4];
  const float scale = values[5];
  T& count = *static_cast<T*>(list.entries[threadIdx.x].data[0]);
  const double step = count += scale - scale == 0;
  updates[threadIdx.x] = {scale,
                          float(decoupled ? 1 - rate * decay : 1),
                          float(decoupled ? 0 : decay),
                          float(values[3]),
                          float(1 - beta1),
                          float(beta2),
                          float(1 - beta2),
                          float(rate / (1 - pow(beta1, step))),
                          float(1 / sqrt(1 - pow(beta2, step)))};
}

template <class Weight, class Gradient, class Mean, class Square>
__global__ void adam(const Update* updates, const __grid_constant__ List<4> list) {
  const int tensor = list.own();
  const auto& entry = list.entries[tensor];
  const Update u = updates[tensor];
  if (u.scale - u.scale != 0) return;
  Weight* weights = static_cast<Weight*>(entry.data[0]);
  Mean* means = static_cast<Mean*>(entry.data[2]);
  Square* squares = static_cast<Square*>(entry.data[3]);
  list.for_runs(entry, [&](Index at, Index count) {
    const auto gradient = read<float, 4>(static_cast<const Gradient*>(entry.data[1]), at, count);
    auto w = read<float, 4>(weights, at, count), m = read<float, 4>(means, at, count),
         v = read<float, 4>(squares, at, count);
    bool moves = false;  // most rows of an embedding never get a gradient, and their moments need no write
    WHERRY_EACH(i, 4) {
      const float g = gradient[i] * u.scale + u.penalty * w[i];
      moves |= g != 0 || m[i] != 0 || v[i] != 0;
      m[i] += u.mean_gain * (g - m[i]), v[i] = u.square_keep * v[i] + u.square_gain * g * g;
      w[i] = w[i] * u.shrink - __fdividef(u.step_size * m[i], quick_sqrt(v[i]) * u.square_correction + u.epsilon);
    }
    write(w, weights, at, count);
    if (moves) write(m, means, at, count), write(v, squares, at, count);
  });
}

}  // namespace wherry
