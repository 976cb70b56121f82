// The path that every op takes, and the keys that steer it.
#pragma once

#include "dispatch/op.h"

namespace wherry {

// The keys switched on in this thread. Whoever switches one on keeps its object alive.
struct Modes {
  bool grad;
  PyObject* autocast;  // a tuple of a dtype or None for the CPU, and the same for GPUs
  PyObject* tracer;    // called as tracer(op, arguments) in place of running the plan
};

inline thread_local Modes modes{true, nullptr, nullptr};

// The compiler's trace. While a tracer is set, it is told of what happens to tensors other than through ops.
inline thread_local PyObject* observer = nullptr;

// Comes before an attribute of a tensor, "grad" or "data", is read or assigned.
void touch(PyObject* tensor, const char* attribute, bool writing);

class ModeGuard {
 public:
  explicit ModeGuard(Modes inside) : outside_(std::exchange(modes, inside)) {}
  ModeGuard(const ModeGuard&) = delete;
  ~ModeGuard() { modes = outside_; }

 private:
  const Modes outside_;
};

// `bound` has one object for each of the op's parameters.
Object dispatch(Op& op, PyObject* const* bound);

bool is_operand(PyObject* object);

}  // namespace wherry
