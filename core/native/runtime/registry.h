// The Python objects that C++ calls. The package hands them over once, as it is imported.
#pragma once

#include "abi/kernel.h"
#include "runtime/object.h"

namespace wherry {

enum class Operator { Add, Sub, Mul, Div, FloorDiv, Mod, Pow, And, Or, Xor, MatMul, Lt, Le, Eq, Ne, Gt, Ge, Count };

struct Registry {
  Object dtypes[kDTypes];
  Object size_type;
  Object tensor_type;
  Object operators[static_cast<int>(Operator::Count)];
  Object in_place_operators[static_cast<int>(Operator::Count)];
  Object index;      // (tensor, key): the op behind basic indexing
  Object get_item;   // (tensor, key): any other indexing
  Object restride;   // (base, layout, offset): the op that gives a stale view its history
  Object conform;    // (gradient, layout): sums, casts and moves a gradient to fit its tensor
  Object copy_like;  // (gradient, layout): a copy with a leaf's strides
  Object lower;      // (op's name, what its rule returned, the operands' layouts): the plan for their device
};

// Never destroyed: its objects would be released after the interpreter is gone.
inline Registry& registry = *new Registry;

}  // namespace wherry
