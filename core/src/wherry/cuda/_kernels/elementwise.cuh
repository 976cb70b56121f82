// Runs a formula over broadcast operands. A thread takes `width` neighbours along the innermost loop.
#pragma once

#include "nest.cuh"
#include "primitives.cuh"

namespace wherry {

template <class C, int width, class Formula, class... Packs>
inline auto apply(Formula formula, Index count, const Packs&... inputs) {
  Pack<decltype(formula(cast<C>(inputs[0])...)), width> results{};
  WHERRY_EACH(i, width) if (i < count) results[i] = formula(cast<C>(inputs[i])...);
  return results;
}

// The innermost of `sizes` counts threads, and `inner` is its number of elements.
template <class Formula, class C, int width, int rank, class Out, class... In>
__global__ void elementwise(Formula formula, Index threads, Index inner, Nest<rank> sizes, Strided<Out, rank> out,
                            Strided<In, rank>... in) {
  if (thread_number() >= threads) return;
  Nest<rank> at = sizes.position(thread_number());
  const Index count = inner - (at.of[0] *= width);
  write(apply<C, width>(formula, count,
                        start_reading<C, width>(in.data, in.strides.offset(at), count, in.strides.of[0])...),
        out.data, out.strides.offset(at), count, out.strides.of[0]);
}

template <class T>
__global__ void counting(T* out, Index count) {
  if (thread_number() < count) out[thread_number()] = thread_number();
}

// Keeps one side of a diagonal of contiguous matrices. `split` is the first column right of it in row 0.
template <class T>
__global__ void triangle(const T* in, T* out, Index count, Index rows, Index columns, Index split, Index upper) {
  const Index at = thread_number();
  if (at < count) out[at] = (at % columns >= at / columns % rows + split) == bool(upper) ? in[at] : T{};
}

}  // namespace wherry
