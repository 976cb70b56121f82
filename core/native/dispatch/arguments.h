// The arguments of one call, sorted into operands and a plan's key.
#pragma once

#include <memory_resource>
#include <vector>

#include "dispatch/op.h"
#include "dispatch/tensor.h"

namespace wherry {

// A tensor, a number, or None where a tensor is optional.
struct Input {
  int parameter;
  Object object;
  Tensor* tensor;
  Array array;  // a snapshot, since other threads run while a kernel does; a number has only a layout
  union {
    double real;
    Py_complex complex;
    int64_t integer;
    bool truth;
  } number;
};

class Arguments {
  alignas(16) char buffer_[1536];
  std::pmr::monotonic_buffer_resource memory_{buffer_, sizeof buffer_};

 public:
  Arguments(const Declaration& op, PyObject* const* bound);

  std::pmr::memory_resource* memory() { return &memory_; }

  // What the op's rule is called with: layouts in place of operands.
  Object for_rule() const;

  // An attribute as an immutable value.
  static Object frozen(PyObject* attribute);

  const Declaration& op;
  PyObject* const* const bound;
  std::pmr::vector<Input> inputs{&memory_};
  std::pmr::vector<uint64_t> key{&memory_};
  bool requires_grad = false;

 private:
  void add_input(int parameter, PyObject* object);
  void add_attribute(int parameter, PyObject* object, int depth);
  [[noreturn]] void refuse(int parameter, const char* expected, PyObject* object) const;
};

}  // namespace wherry
