#include "dispatch/op.h"

#include "dispatch/dispatch.h"
#include "dispatch/plan.h"

#include <structmember.h>

#include <algorithm>

namespace wherry {

PyTypeObject* op_type;

namespace {

size_t find_parameter(const Declaration& op, PyObject* name) {
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    PyObject* known = op.parameters[i].name.get();
    if (known == name || PyUnicode_Compare(known, name) == 0) return i;
  }
  for (auto [numpy, own] : {std::pair("axis", "dim"), std::pair("keepdims", "keepdim")}) {
    for (size_t i = 0; i < op.parameters.size() && PyUnicode_CompareWithASCIIString(name, numpy) == 0; ++i) {
      if (PyUnicode_CompareWithASCIIString(op.parameters[i].name.get(), own) == 0) return i;
    }
  }
  fail(PyExc_TypeError, op.name + ": unexpected argument '" + PyUnicode_AsUTF8(name) + "'");
}

// The one entry of every op.
PyObject* enter(PyObject* object, PyObject* const* given, size_t flags, PyObject* keywords) {
  return guarded([&] {
    Op& op = *reinterpret_cast<Op*>(object);
    const Declaration& declaration = *op.declaration;
    const size_t count = PyVectorcall_NARGS(flags), total = declaration.parameters.size();
    if (count > declaration.positional) {
      fail(PyExc_TypeError, declaration.name + ": takes at most " + std::to_string(declaration.positional) +
                                " positional arguments, got " + std::to_string(count));
    }
    if (count == total && !keywords) return dispatch(op, given).release();

    PyObject* bound[kMaxParameters] = {};
    std::copy_n(given, count, bound);
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
      PyObject* name = PyTuple_GET_ITEM(keywords, i);
      if (std::exchange(bound[find_parameter(declaration, name)], given[count + i])) {
        fail(PyExc_TypeError, declaration.name + ": got two values for '" + PyUnicode_AsUTF8(name) + "'");
      }
    }
    for (size_t i = count; i < total; ++i) {
      const Parameter& parameter = declaration.parameters[i];
      if (!bound[i] && !(bound[i] = parameter.default_value.get())) {
        fail(PyExc_TypeError, declaration.name + ": missing argument '" + PyUnicode_AsUTF8(parameter.name.get()) + "'");
      }
    }
    return dispatch(op, bound).release();
  });
}

PyObject* construct(PyTypeObject* type, PyObject*, PyObject*) {
  return guarded([&] {
    Object object = checked(type->tp_alloc(type, 0));
    Op& op = *reinterpret_cast<Op*>(object.get());
    op.entry = enter;
    op.declaration = new Declaration;
    // Before 3.12 a Python subclass does not inherit these by itself.
    type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR;
    return object.release();
  });
}

void dealloc(PyObject* object) {
  delete reinterpret_cast<Op*>(object)->declaration;
  free_instance(object);
}

// Makes an op a method when it is an attribute of a class.
PyObject* bind(PyObject* op, PyObject* instance, PyObject*) {
  return instance && instance != Py_None ? PyMethod_New(op, instance) : Py_NewRef(op);
}

}  // namespace

void create_op_type() {
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Op, entry), READONLY}, {}};
  PyType_Slot slots[] = {
      slot(Py_tp_new, construct),  slot(Py_tp_dealloc, dealloc), slot(Py_tp_call, PyVectorcall_Call),
      slot(Py_tp_descr_get, bind), {Py_tp_members, members},     {},
  };
  op_type = create_type("wherry._native.OpBase", sizeof(Op),
                        Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR, slots);
}

Op& expect_op(PyObject* object) {
  if (!PyObject_TypeCheck(object, op_type)) fail(PyExc_TypeError, "expected an op, got " + type_name(object));
  return *reinterpret_cast<Op*>(object);
}

}  // namespace wherry
