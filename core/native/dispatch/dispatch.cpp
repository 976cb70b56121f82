#include "dispatch/dispatch.h"

#include <algorithm>

#include "dispatch/plan.h"

namespace wherry {
namespace {

// The dtype that autocast has for the device of the op's first argument, or None.
PyObject* autocast_dtype(PyObject* const* bound) {
  const Tensor* first = as_tensor(bound[0]);
  return PyTuple_GET_ITEM(modes.autocast, first && first->array.layout->device);
}

Object autocast(const Declaration& op, PyObject* const* bound) {
  PyObject* stack[kMaxParameters + 1] = {autocast_dtype(bound)};
  std::copy_n(bound, op.parameters.size(), stack + 1);
  const ModeGuard guard({modes.grad, nullptr, modes.tracer});
  return checked(PyObject_Vectorcall(op.autocast.get(), stack, op.parameters.size() + 1, nullptr));
}

Object trace(Op& op, PyObject* const* bound) {
  const Object tracer = modes.tracer;
  const Object arguments = checked(PyTuple_New(op.declaration->parameters.size()));
  for (size_t i = 0; i < op.declaration->parameters.size(); ++i) {
    PyTuple_SET_ITEM(arguments.get(), i, Py_NewRef(bound[i]));
  }
  const ModeGuard guard({false, nullptr, nullptr});
  return call(tracer, &op, arguments.get());
}

Object redirect(const Declaration& op, const Object& function, PyObject* const* bound, const char* otherwise) {
  if (!function) fail(PyExc_RuntimeError, op.name + otherwise);
  return checked(PyObject_Vectorcall(function.get(), bound, op.parameters.size(), nullptr));
}

}  // namespace

void touch(PyObject* tensor, const char* attribute, bool writing) {
  if (!modes.tracer || !observer) return;
  const ModeGuard guard({false, nullptr, nullptr});
  checked(PyObject_CallMethod(observer, "touch", "OsO", tensor, attribute, writing ? Py_True : Py_False));
}

Object dispatch(Op& op, PyObject* const* bound) {
  Declaration& declaration = *op.declaration;
  const Modes keys = modes;
  if (keys.autocast && declaration.autocast && autocast_dtype(bound) != Py_None) return autocast(declaration, bound);

  Arguments arguments(declaration, bound);
  const Ref<Plan> plan = find_plan(declaration, arguments);
  if (plan->kind == Plan::Plain) return redirect(declaration, declaration.plain, bound, ": its rule gave no plan");

  const bool recording = keys.grad && arguments.requires_grad && declaration.differentiable_outputs;
  if (recording && declaration.derivatives.empty()) {
    return redirect(declaration, declaration.recorded ? declaration.recorded : declaration.plain, bound,
                    ": has no derivative; call it under no_grad() or on detached tensors");
  }
  Object result = keys.tracer ? trace(op, bound) : execute(*plan, arguments);
  if (recording) record(op, arguments, result.get());
  if (keys.tracer && keys.grad && plan->kind == Plan::View) {
    // The tracer ran with grad mode off.
    Tensor &view = *expect_tensor(result.get(), "a traced view"), &source = *arguments.inputs[0].tensor;
    view.tracked = !base_of(source) || is_leaf_variable(source) || source.tracked;
  }
  return result;
}

}  // namespace wherry
