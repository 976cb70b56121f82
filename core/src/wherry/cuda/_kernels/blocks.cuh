// What the threads of a block do together. All of them must take part.
#pragma once

#include "elements.cuh"

namespace wherry {

constexpr unsigned kWholeWarp = 0xffffffffu;
constexpr float kLog2E = 1.4426950408889634f;

struct Plus {
  template <class T>
  T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each group of `lanes` neighbours in a warp, for all of them.
template <int lanes, class T, class Combine>
inline T warp_fold(T value, Combine combine) {
#pragma unroll
  for (int step = lanes / 2; step; step /= 2) value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
}

// Several values at once, over a one-dimensional block of whole warps, for all of its threads.
template <class T, int n, class Combine>
inline void block_fold(T (&values)[n], Combine combine) {
  __shared__ T totals[n][32];
  WHERRY_EACH(i, n) values[i] = warp_fold<32>(values[i], combine);
  if (blockDim.x == 32) return;
  __syncthreads();  // an earlier fold may still be reading
  if (threadIdx.x % 32 == 0) WHERRY_EACH(i, n) totals[i][threadIdx.x / 32] = values[i];
  __syncthreads();
  WHERRY_EACH(i, n) values[i] = totals[i][0];
  for (int warp = 1; warp < blockDim.x / 32; ++warp) WHERRY_EACH(i, n) values[i] = combine(values[i], totals[i][warp]);
}

template <class T, class Combine>
inline T block_fold(T value, Combine combine) {
  T values[] = {value};
  block_fold<T, 1>(values, combine);
  return values[0];
}

// Over `lanes` threads (a power of two) that are `step` apart in a block of at most `threads`, for the first of them.
template <int threads, class T, class Combine>
inline T tree_fold(T value, int lane, int lanes, int step, Combine combine) {
  __shared__ T values[threads];
  T* own = values + threadIdx.y * blockDim.x + threadIdx.x;
  for (int half = lanes / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half) *own = value;
    __syncthreads();
    if (lane < half) value = combine(value, own[half * step]);
  }
  return value;
}

constexpr int kTotalColumns = 8, kTotalRows = 32;

// Adds up float [count, 2, width]. The block is kTotalColumns by kTotalRows, and its first row calls
// finish(column, the two totals).
template <class Finish>
inline void column_totals(const float* partial, Index count, Index width, Finish finish) {
  const Index column = thread_number();
  Pack<float, 2> sums{};
#pragma unroll 8
  for (Index row = threadIdx.y; row < (column < width ? count : 0); row += kTotalRows) {
    WHERRY_EACH(i, 2) sums[i] += partial[(2 * row + i) * width + column];
  }
  sums = tree_fold<kTotalColumns * kTotalRows>(sums, threadIdx.y, kTotalRows, kTotalColumns,
                                               [](auto a, auto b) { return Pack<float, 2>{a[0] + b[0], a[1] + b[1]}; });
  if (threadIdx.y == 0 && column < width) finish(column, sums[0], sums[1]);
}

}  // namespace wherry
