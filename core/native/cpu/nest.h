// A loop nest, as the runtime's loop_nest writes it into a plan's settings.
#pragma once

#include "cpu/library.h"

namespace wherry {

class Nest {
 public:
  explicit Nest(const int64_t* words) : rank(words[0]), sizes(words + 1) {}

  const int rank;
  const int64_t* const sizes;

  const int64_t* strides(int operand) const { return sizes + (operand + 1) * rank; }
  int64_t inner_size() const { return sizes[rank - 1]; }
  int64_t inner_stride(int operand) const { return strides(operand)[rank - 1]; }

  int64_t count() const {
    int64_t count = 1;
    for (int dim = 0; dim < rank; ++dim) count *= sizes[dim];
    return count;
  }

  // Whether the nest walks an operand's memory in order and without gaps.
  bool is_flat(int operand) const {
    int64_t expected = 1;
    for (int dim = rank - 1; dim >= 0; expected *= sizes[dim--]) {
      if (strides(operand)[dim] != expected) return false;
    }
    return true;
  }

  // Where an operand has the element that the nest visits at `position`.
  int64_t offset(int operand, int64_t position, int64_t* index = nullptr) const {
    int64_t offset = 0;
    for (int dim = rank - 1; dim >= 0; --dim) {
      const int64_t here = dim ? position % sizes[dim] : position;
      if (dim) position /= sizes[dim];
      if (index) index[dim] = here;
      offset += here * strides(operand)[dim];
    }
    return offset;
  }

  // Calls visit(offset, done, count) for each run along the innermost loop in `count` elements from `first`.
  template <class Visit>
  void runs(int operand, int64_t first, int64_t count, Visit visit) const {
    int64_t index[kMaxRank];
    const int64_t* steps = strides(operand);
    int64_t at = offset(operand, first, index);
    for (int64_t done = 0;;) {
      const int64_t run = std::min(count - done, inner_size() - index[rank - 1]);
      visit(at, done, run);
      if ((done += run) == count) return;
      at -= std::exchange(index[rank - 1], 0) * steps[rank - 1];
      for (int dim = rank - 2; at += steps[dim], ++index[dim] == sizes[dim]; --dim) {
        at -= std::exchange(index[dim], 0) * steps[dim];
      }
    }
  }
};

}  // namespace wherry
