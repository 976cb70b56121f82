// The C half of wherry.Tensor: an array and its place in the tape.
#pragma once

#include "dispatch/tape.h"
#include "runtime/storage.h"

namespace wherry {

struct Tensor {
  PyObject_HEAD
  Array array;
  Edge edge;  // the op that made it, unless it is a leaf
  bool requires_grad;

  // Leaves only.
  Node* accumulator;  // not owned: it owns the tensor, and lives as long as a graph uses it
  Ref<Tensor> grad;
  Object hooks;        // dict of functions that see or replace the gradient
  Object final_hooks;  // dict of functions called once .grad is final

  // Views only.
  Ref<Tensor> base;
  bool tracked;  // made with grad mode on, so it follows its base's history

  // How often a recorded write has replaced the history. A view keeps the count of its base that it last saw.
  uint64_t rewrites;
};

extern PyTypeObject* tensor_base_type;

void create_tensor_type();
Ref<Tensor> make_tensor(Array array, PyTypeObject* type = nullptr);
Ref<Tensor> make_view(Tensor& source, Array array);
Tensor* expect_tensor(PyObject* object, const char* role);

inline Tensor* as_tensor(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  const bool matches = type->tp_base == tensor_base_type || PyType_IsSubtype(type, tensor_base_type);
  return matches ? reinterpret_cast<Tensor*>(object) : nullptr;
}

// Null also when `.data = ` has moved the base to other memory.
inline Tensor* base_of(const Tensor& tensor) {
  return tensor.base && tensor.base->array.storage.get() == tensor.array.storage.get() ? tensor.base.get() : nullptr;
}

// What the compiler traces with has an owner and no memory.
inline bool is_placeholder(const Storage& storage) { return storage.owner && !storage.data; }

inline bool is_foreign(const Storage& storage) { return storage.owner && storage.data; }

inline bool is_leaf_variable(const Tensor& tensor) { return tensor.requires_grad && !tensor.edge.node; }

// Derives a view's history again if its base has been written since. Call it before reading `edge`.
inline void refresh(Tensor& tensor) {
  if (tensor.base && tensor.rewrites != tensor.base->rewrites) rederive_view(tensor);
}

}  // namespace wherry
