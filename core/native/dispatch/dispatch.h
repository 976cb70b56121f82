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
