// How to compute an op for one combination of layouts and attributes. See wherry/_plans.py.
#pragma once

#include <vector>

#include "dispatch/arguments.h"

namespace wherry {

struct Plan : Counted {
  enum Kind { Plain, Native, View, Library } kind = Plain;

  struct Output {
    Ref<Layout> layout;  // null for None
    int input = -1;      // or this input itself
  };
  struct Step {
    int input;
    Ref<Plan> plan;  // of one input and one output
    bool kept;       // the copy stays with the input's storage for as long as that is unchanged
  };

  std::vector<Output> outputs;
  Kernel kernel = nullptr;
  std::vector<int64_t> settings;
  int64_t shift = 0;          // View: from the input's first element
  Object function;            // Library; otherwise whatever the settings point into
  std::vector<Step> staging;  // inputs that are first copied to another layout
  Step preparation{};         // a form of one input that is worth keeping while that input stays the same
  bool pointwise = false;     // an input that lies exactly where the output does may be read in place
  bool slow = false;          // worth releasing the GIL for

  std::vector<uint64_t> key;
  Object key_owners;
};

Plan* plan_from_capsule(PyObject* capsule);
Object plan_to_capsule(Ref<Plan> plan);

// The copy that stays with the source's storage while that is unchanged. Unless it is `needed`, it may be null.
Ref<Storage> prepared_copy(const Plan::Step& step, const Array& source, bool needed);

// Comes before each write, and refuses one to memory that is read-only.
void count_write(Storage& storage, const std::string& writer);

Ref<Plan> find_plan(Declaration& op, const Arguments& arguments);

// Returns a tensor, a tuple if the plan has several outputs, or None if it has none.
Object execute(const Plan& plan, Arguments& arguments);

}  // namespace wherry
