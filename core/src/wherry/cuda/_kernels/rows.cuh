// Runs a compiled region that reduces along its rows. A block takes one row, and goes over it once for each reduction
// and once for the result. Each time it computes from the operands, which are then in its cache.
#pragma once

#include "blocks.cuh"
#include "nest.cuh"
#include "primitives.cuh"

namespace wherry {

// The innermost of `sizes` is 1. `written` is the width, or 1 for a result with one element for each row.
template <class Stages, class C, int rank, class Out, class... In>
__global__ void by_rows(Stages stages, Index width, Index written, Nest<rank> sizes, Strided<Out, rank> out,
                        Strided<In, rank>... in) {
  const Nest<rank> row = sizes.position(blockIdx.x);
  auto value_at = [&](auto formula, Index column) {
    return formula(read<C, 1>(in.data, in.strides.offset(row) + column * in.strides.of[0], 1)[0]...);
  };
  auto fold = [&](C total, auto combine, auto formula) {
#pragma unroll 4
    for (Index column = threadIdx.x; column < width; column += blockDim.x) {
      total = combine(total, cast<C>(value_at(formula, column)));
    }
    return block_fold(total, combine);
  };
  auto store = [&](auto formula) {
#pragma unroll 4
    for (Index column = threadIdx.x; column < written; column += blockDim.x) {
      const auto value = value_at(formula, column);
      write(Pack<C, 1>{cast<C>(value)}, out.data, out.strides.offset(row) + column * out.strides.of[0], 1);
    }
  };
  stages(fold, store);
}

}  // namespace wherry
