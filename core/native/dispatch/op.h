// An op as C++ sees it: the tables that wherry/_op.py makes from a declaration.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/object.h"

namespace wherry {

struct Plan;

enum class Role {
  Tensor,
  OptionalTensor,
  Operand,    // a tensor or a Python number
  Tensors,    // a list of tensors
  Attribute,  // part of the plan's key
  Opaque,     // any object, passed on and never looked at
};

struct Parameter {
  Object name;
  Role role;
  Object default_value;  // null if required
  bool mutated;
};

// Where one argument of a derivative comes from.
struct Source {
  enum Kind {
    Gradient,   // of output `index`
    Gradients,  // of all outputs, as a tuple
    Argument,
    Layout,  // of argument `index`, which is then not kept alive
    Output,
    Into,       // the gradient of argument `index` so far, if the derivative may add to it in place
    Needs,      // for each target, whether its gradient is wanted
    IntoDense,  // as Into, in any order of the dimensions
  } kind;
  int index;
};

struct Derivative {
  Object function;
  std::vector<int> targets;  // parameters; with several, the function returns a tuple
  std::vector<Source> sources;
};

constexpr size_t kMaxParameters = 24;

struct Declaration {
  std::string name;
  std::vector<Parameter> parameters;
  size_t positional = 0;
  Object rule;      // layouts and attributes to a Plan
  Object plain;     // the same in other ops: runs when the rule gives no plan
  Object recorded;  // runs in place of an op without derivatives when a gradient is needed
  Object autocast;  // runs in its place under autocast, given the dtype first
  std::vector<Derivative> derivatives;
  int differentiable_outputs = 0;
  std::unordered_map<uint64_t, Ref<Plan>> plans;
};

struct Op {
  PyObject_HEAD
  vectorcallfunc entry;
  Declaration* declaration;
};

extern PyTypeObject* op_type;

void create_op_type();
Op& expect_op(PyObject* object);

}  // namespace wherry
