// The backward pass.
#pragma once

#include <vector>

#include "dispatch/tensor.h"

namespace wherry {

using Tensors = std::vector<Ref<Tensor>>;

// Sends `gradients` back from `roots`. Without `inputs` it adds to the .grad of every leaf that it reaches;
// with them it touches no .grad and returns their gradients, null for one that it did not reach. With
// `stop_at_inputs`, nothing flows on from one input to another that it was computed from.
Tensors backward(const Tensors& roots, const Tensors& gradients, const Tensors& inputs, bool retain_graph,
                 bool create_graph, bool stop_at_inputs);

// Calls `callback` when the backward pass that is running in this thread has finished.
void after_backward(Object callback);

// Whether the history of `root` leads to any leaf but these.
bool reaches_other_leaves(const Ref<Tensor>& root, const Tensors& leaves);

// The op whose derivative is running in this thread, if any.
Ref<Op> differentiating();

}  // namespace wherry
