// Teaches pybind11 the types that are written on CPython's slots.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "dispatch/tensor.h"

namespace wherry {

namespace py = pybind11;

void bind_ops(py::module_& module);
void bind_exchange(py::module_& module);
void bind_compiler(py::module_& module);
void bind_gpu(py::module_& module);

inline Object held(const py::handle& object) { return object.is_none() ? Object() : Object(object.ptr()); }

inline py::object given(Object object) { return py::reinterpret_steal<py::object>(object.release()); }

template <class T, PyTypeObject*& type>
struct RefCaster {
  PYBIND11_TYPE_CASTER(Ref<T>, py::detail::const_name("object"));

  bool load(py::handle source, bool) {
    if (!PyObject_TypeCheck(source.ptr(), type)) return false;
    value = reinterpret_cast<T*>(source.ptr());
    return true;
  }
  static py::handle cast(const Ref<T>& source, py::return_value_policy, py::handle) {
    return new_reference_or_none(source);
  }
};

}  // namespace wherry

namespace pybind11::detail {

template <>
struct type_caster<wherry::Ref<wherry::Tensor>> : wherry::RefCaster<wherry::Tensor, wherry::tensor_base_type> {};
template <>
struct type_caster<wherry::Ref<wherry::Layout>> : wherry::RefCaster<wherry::Layout, wherry::layout_type> {};
template <>
struct type_caster<wherry::Ref<wherry::Op>> : wherry::RefCaster<wherry::Op, wherry::op_type> {};

}  // namespace pybind11::detail
