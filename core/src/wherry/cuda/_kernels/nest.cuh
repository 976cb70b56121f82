// A loop nest, as loop_nest makes it but with the innermost loop first, and padded with loops of size 1.
#pragma once

#include "elements.cuh"

namespace wherry {

template <int rank>
struct Nest {
  Index of[rank];  // a size, a stride or a position in each loop

  // Of sizes: where the nest is at this step.
  Nest position(Index step) const {
    Nest result;
    WHERRY_EACH(dim, rank - 1) {
      const Index outer = step < of[dim] ? 0 : step / of[dim];
      result.of[dim] = step - outer * of[dim], step = outer;
    }
    result.of[rank - 1] = step;
    return result;
  }

  // Of strides.
  Index offset(const Nest& position) const {
    Index total = 0;
    WHERRY_EACH(dim, rank) total += of[dim] * position.of[dim];
    return total;
  }
};

template <class Data, int rank>
struct Strided {
  Data data;
  Nest<rank> strides;
};

}  // namespace wherry
