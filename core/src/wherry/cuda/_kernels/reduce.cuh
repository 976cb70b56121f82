// Folds the middle axis of a contiguous [outer, length, inner] array. The blocks along y each take one stretch of the
// length, and the output is [outer, stretches, inner].
#pragma once

#include "blocks.cuh"
#include "primitives.cuh"

namespace wherry {

template <int width>
constexpr int kAtOnce = width > 1 ? 4 : 1;  // loads in flight

// For inner = 1. The threads along x share a row.
template <class Formula, class C, int width, class In, class Out>
__global__ void reduce_rows(Formula formula, Any neutral, In in, Out out, Index rows, Index length, Index stretch) {
  const Index row = Index(blockIdx.x) * blockDim.y + threadIdx.y;
  const Index end = row < rows ? least(length, (blockIdx.y + 1) * stretch) : 0;
  C total = neutral.get<C>();
  const Index step = blockDim.x * width;
  for (Index at = blockIdx.y * stretch + threadIdx.x * width; at < end; at += kAtOnce<width> * step) {
    decltype(start_reading<C, width>(in, 0, 0)) values[kAtOnce<width>];
    WHERRY_EACH(k, kAtOnce<width>)
    values[k] = start_reading<C, width>(in, row * length + at + k * step, end - at - k * step);
    WHERRY_EACH(k, kAtOnce<width>) WHERRY_EACH(i, width) {
      if (at + k * step + i < end) total = formula(total, cast<C>(values[k][i]));
    }
  }
  total = tree_fold<1024>(total, threadIdx.x, blockDim.x, 1, formula);
  if (threadIdx.x == 0 && row < rows) write(Pack<C, 1>{total}, out, row * gridDim.y + blockIdx.y, 1);
}

// The threads along y share `width` columns. `packs` is how many of those an `inner` has.
template <class Formula, class C, int width, class In, class Out>
__global__ void reduce_columns(Formula formula, Any neutral, In in, Out out, Index outer, Index length, Index inner,
                               Index packs, Index stretch) {
  const Index plane = thread_number() / packs, column = thread_number() % packs * width;
  const Index end = plane < outer ? least(length, (blockIdx.y + 1) * stretch) : 0;
  auto combine = [&](Pack<C, width> a, const Pack<C, width>& b) {
    WHERRY_EACH(i, width) a[i] = formula(a[i], b[i]);
    return a;
  };
  auto totals = read<C, width>(Constant{neutral}, 0, 0);
  for (Index first = blockIdx.y * stretch + threadIdx.y; first < end; first += kAtOnce<width> * blockDim.y) {
    decltype(start_reading<C, width>(in, 0, 0)) values[kAtOnce<width>];
    WHERRY_EACH(k, kAtOnce<width>) {
      const Index row = first + k * blockDim.y;
      values[k] = start_reading<C, width>(in, (plane * length + row) * inner + column, row < end ? inner - column : 0);
    }
    WHERRY_EACH(k, kAtOnce<width>)
    if (first + k * blockDim.y < end) totals = combine(totals, cast_all<C, width>(values[k]));
  }
  totals = tree_fold<512>(totals, threadIdx.y, blockDim.y, blockDim.x, combine);
  if (threadIdx.y == 0 && plane < outer) {
    write(totals, out, (plane * gridDim.y + blockIdx.y) * inner + column, inner - column);
  }
}

template <class T>
struct Candidate {
  T value;
  Index place;
};

// The first largest or smallest element of each line, of which the threads along x share one. The first NaN wins.
template <class T>
__global__ void extreme(const T* in, T* values, Index* places, Index lines, Index length, Index inner, Index largest) {
  const Index line = Index(blockIdx.x) * blockDim.y + threadIdx.y, own = least(line, lines - 1);
  in += own / inner * length * inner + own % inner;
  auto better = [=](Candidate<T> a, Candidate<T> b) {
    const bool a_odd = a.value != a.value, b_odd = b.value != b.value;
    if (a.value == b.value || (a_odd && b_odd)) return a.place < b.place ? a : b;
    return a_odd || (largest ? a.value > b.value : a.value < b.value) ? a : b;
  };
  Candidate<T> best{in[0], 0};
#pragma unroll 4
  for (Index at = threadIdx.x; at < length; at += blockDim.x) best = better(best, {in[at * inner], at});
  best = tree_fold<1024>(best, threadIdx.x, blockDim.x, 1, better);
  if (threadIdx.x == 0 && line < lines) values[line] = best.value, places[line] = best.place;
}

// Running sums or products, added up in Total. The threads along x share a line, each taking one stretch of it.
template <class T, class Total>
__global__ void scan(const T* in, T* out, Index lines, Index length, Index inner, Index multiplies) {
  __shared__ Total totals[1024];
  const Index line = Index(blockIdx.x) * blockDim.y + threadIdx.y, start = line / inner * length * inner + line % inner;
  const Index stretch = (length + blockDim.x - 1) / blockDim.x, first = threadIdx.x * stretch;
  const Index end = line < lines ? least(length, first + stretch) : 0;
  auto combine = [=](Total a, Total b) { return multiplies ? a * b : a + b; };
  Total total = multiplies, *own = totals + threadIdx.y * blockDim.x;
  for (Index at = first; at < end && blockDim.x > 1; ++at) total = combine(total, in[start + at * inner]);
  own[threadIdx.x] = total;
  __syncthreads();
  total = multiplies;
  for (int earlier = 0; earlier < threadIdx.x; ++earlier) total = combine(total, own[earlier]);
  for (Index at = first; at < end; ++at) out[start + at * inner] = total = combine(total, in[start + at * inner]);
}

}  // namespace wherry
