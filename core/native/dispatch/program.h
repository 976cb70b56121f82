// A compiled graph: kernel calls on fixed places in a few blocks of memory. See wherry/compiler/lowering.py.
#pragma once

#include <vector>

#include "dispatch/plan.h"

namespace wherry {

// The blocks are numbered as slots: the inputs, the outputs, the arena, the kept copies, and one that is always null,
// from which the constants are counted.
struct Program {
  struct Place {
    int slot;
    int64_t offset;      // in bytes
    Ref<Layout> layout;  // null for None
  };
  struct Step {
    Kernel kernel;
    std::vector<int64_t> settings;
    std::vector<Place> operands;
    Place prepared;
  };
  struct Kept {  // a form of an input, such as a packed weight, that stays with its storage
    Plan::Step step;
    Place source;
  };

  std::vector<Ref<Layout>> inputs, outputs;
  std::vector<int> written;
  int64_t arena = 0;
  std::vector<Kept> kept;
  std::vector<Step> steps;
  std::vector<Object> owned;  // whatever the steps point into
  size_t most_operands = 0;
  bool alone = false;  // not worth other threads
  bool slow = false;   // worth releasing the GIL for

  int arena_slot() const { return inputs.size() + outputs.size(); }
  int null_slot() const { return arena_slot() + 1 + kept.size(); }

  // Needs no GIL and allocates nothing. With `seconds`, it times each step.
  void run(char* const* slots, double* seconds = nullptr) const;

  // Under the GIL, on tensors that fit. Returns the outputs, which are new.
  void call(Tensor* const* tensors, Ref<Tensor>* results) const;
};

// Kernels that run programs. Operands: a flag that chooses the second of two programs, or None; their arena, or None;
// the inputs; the outputs. Settings: the programs.
void call_program(const Call& call);

// Operands: the arena, or None; the inputs, which start with the state; the outputs. Settings: the program, the turns
// (-1 to go on while the first input is true), whether they run in reverse, and the bytes that each operand moves by.
void loop_program(const Call& call);

// Settings: a Python function, and the layout of each operand. It is called with a tensor for each.
void call_python(const Call& call);

}  // namespace wherry
