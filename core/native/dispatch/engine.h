// The backward pass.
#pragma once

#include <vector>

#include "dispatch/tensor.h"

namespace wherry {

using Tensors = std::vector<Ref<Tensor>>;

// Sends `gradients` back from `roots`. Without `inputs` it adds to the .grad of every leaf that it reaches;
// with them it touches no .grad and returns their gradients, null for one that it did not reach.
Tensors backward(const Tensors& roots, const Tensors& gradients, const Tensors& inputs, bool retain_graph,
                 bool create_graph);

// Calls `callback` when the backward pass that is running in this thread has finished.
void after_backward(Object callback);

}  // namespace wherry
