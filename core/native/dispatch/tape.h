// The record of a forward pass. Nodes hold arrays, never the tensors that point back at them, so there are no cycles.
#pragma once

#include <vector>

#include "dispatch/op.h"
#include "runtime/storage.h"

namespace wherry {

class Arguments;
struct Node;
struct Tensor;

void destroy(Node* node);

// Where a gradient goes: to one output of a node.
struct Edge {
  Ref<Node> node;
  int output = 0;
};

// One argument or output of a recorded op.
struct Slot {
  int parameter = -1;
  Array array;  // of a tensor; with a storage only if a derivative reads it
  uint64_t version = 0;
  Edge edge;      // of an argument that requires grad
  Object object;  // an argument that is no tensor, or the hooks of an output
  Object recipe;  // computes the tensor again, in place of a storage
};

struct Node : Counted {
  Ref<Op> op;
  Object leaf;      // set, and `op` null, in the node that fills a leaf's .grad
  int filling = 0;  // while some thread is adding to that .grad; see Turn
  uint64_t sequence;
  std::vector<Slot> slots;  // the arguments with lists flattened, then the outputs
  size_t first_output = 0;
  Node* next_to_destroy = nullptr;

  Node();
  size_t outputs() const { return slots.size() - first_output; }
  Slot& output(int index) { return slots[first_output + index]; }
};

// Makes `op` the history of `result`, a tensor or a tuple.
void record(Op& op, const Arguments& arguments, PyObject* result);

// The same for a result that was computed some other way, or written over.
void attach(Op& op, PyObject* const* bound, PyObject* result);

// From now on the tape keeps `recipe` in place of this result, for as long as the result is not written.
void keep_recipe(Tensor& result, Object recipe);

Edge gradient_edge(Tensor& tensor);
Object& output_hooks(const Edge& edge);
void rederive_view(Tensor& view);

}  // namespace wherry
