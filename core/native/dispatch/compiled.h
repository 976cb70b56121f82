// The call of a jitted function: finding the specialisation that fits, and running it.
#pragma once

#include "dispatch/program.h"

namespace wherry {

struct ProgramObject {
  PyObject_HEAD
  Program program;
};

extern PyTypeObject *program_type, *jitted_type;

void create_compiled_types();

}  // namespace wherry
