#include "dispatch/arguments.h"

#include <cstring>
#include <optional>

#include "dispatch/dispatch.h"

namespace wherry {
namespace {

// Words of a key that say what follows. No object's address is this small.
enum Tag : uint64_t { kAbsent, kInteger, kReal, kSequence, kSlice, kText };

bool is_sequence(PyObject* object) { return PyTuple_Check(object) || PyList_Check(object); }

// NumPy's scalars count as numbers; its arrays, which convert to float too, do not.
std::optional<DType> number_kind(PyObject* object) {
  if (PyFloat_CheckExact(object)) return DType::Float64;
  if (PyBool_Check(object)) return DType::Bool;
  if (PyLong_Check(object)) return DType::Int64;
  if (PyComplex_Check(object)) return DType::Complex128;
  const PyNumberMethods* methods = Py_TYPE(object)->tp_as_number;
  if (!methods || !methods->nb_float || PySequence_Check(object)) return std::nullopt;
  const std::string name = type_name(object);
  if (name == "numpy.bool") return DType::Bool;
  if (name.rfind("numpy.complex", 0) == 0) return std::nullopt;
  return methods->nb_index ? DType::Int64 : DType::Float64;
}

double checked_real(PyObject* object) {
  const double value = PyFloat_AsDouble(object);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

}  // namespace

bool is_operand(PyObject* object) { return as_tensor(object) || number_kind(object); }

Arguments::Arguments(const Declaration& op, PyObject* const* bound) : op(op), bound(bound) {
  const int count = op.parameters.size();
  inputs.reserve(count);
  key.reserve(2 * count + 8);
  for (int parameter = 0; parameter < count; ++parameter) {
    PyObject* object = bound[parameter];
    switch (op.parameters[parameter].role) {
      case Role::Opaque:
        break;
      case Role::Attribute:
        add_attribute(parameter, object, 0);
        break;
      case Role::Tensors: {
        if (!is_sequence(object)) refuse(parameter, "a list of tensors", object);
        const Object items = checked(PySequence_Tuple(object));
        key.insert(key.end(), {kSequence, static_cast<uint64_t>(PyTuple_GET_SIZE(items.get()))});
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
          add_input(parameter, PyTuple_GET_ITEM(items.get(), i));
        }
        break;
      }
      default:
        add_input(parameter, object);
    }
  }
}

void Arguments::add_input(int parameter, PyObject* object) {
  const Parameter& declared = op.parameters[parameter];
  Input& input = inputs.emplace_back(Input{parameter, object, as_tensor(object)});
  if (Tensor* tensor = input.tensor) {
    refresh(*tensor);
    input.array = tensor->array;
    requires_grad |= tensor->requires_grad;
    // Writing through any view changes the base, whatever the view knows of it.
    if (Tensor* base = declared.mutated ? base_of(*tensor) : nullptr) requires_grad |= base->requires_grad;
  } else if (declared.role == Role::Operand) {
    const auto kind = number_kind(object);
    if (!kind) refuse(parameter, "a tensor or a number", object);
    input.array.layout = number_layout(*kind);
    if (kind == DType::Float64) input.number.real = checked_real(object);
    if (kind == DType::Complex128) input.number.complex = PyComplex_AsCComplex(object);
    if (kind == DType::Int64) input.number.integer = checked_integer(object);
    if (kind == DType::Bool) input.number.truth = PyObject_IsTrue(object);
  } else if (declared.role != Role::OptionalTensor || object != Py_None) {
    refuse(parameter, declared.role == Role::Tensors ? "a list of tensors" : "a tensor", object);
  }
  key.push_back(reinterpret_cast<uint64_t>(input.array.layout.get()));
}

void Arguments::add_attribute(int parameter, PyObject* object, int depth) {
  if (depth > 4) refuse(parameter, "nested less deeply", object);
  if (PyLong_CheckExact(object)) {
    key.insert(key.end(), {kInteger, static_cast<uint64_t>(checked_integer(object))});
  } else if (PyFloat_Check(object)) {
    const double real = PyFloat_AS_DOUBLE(object);
    uint64_t bits;
    std::memcpy(&bits, &real, sizeof bits);
    key.insert(key.end(), {kReal, bits});
  } else if (is_sequence(object)) {
    const Object items = checked(PySequence_Tuple(object));
    key.insert(key.end(), {kSequence, static_cast<uint64_t>(PyTuple_GET_SIZE(items.get()))});
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
      add_attribute(parameter, PyTuple_GET_ITEM(items.get(), i), depth + 1);
    }
  } else if (PySlice_Check(object)) {
    auto* slice = reinterpret_cast<PySliceObject*>(object);
    key.push_back(kSlice);
    for (PyObject* part : {slice->start, slice->stop, slice->step}) add_attribute(parameter, part, depth + 1);
  } else if (PyUnicode_Check(object)) {
    key.insert(key.end(), {kText, static_cast<uint64_t>(PyUnicode_GET_LENGTH(object))});
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(object); ++i) key.push_back(PyUnicode_READ_CHAR(object, i));
  } else if (!PyBool_Check(object) && PyIndex_Check(object)) {
    key.insert(key.end(), {kInteger, static_cast<uint64_t>(checked_integer(object))});
  } else {
    // None, bools, dtypes and layouts: one object for each value, which the plan keeps alive.
    key.push_back(reinterpret_cast<uint64_t>(object));
  }
}

Object Arguments::frozen(PyObject* attribute) {
  if (is_sequence(attribute)) {
    const Object items = checked(PySequence_Tuple(attribute));
    Object result = checked(PyTuple_New(PyTuple_GET_SIZE(items.get())));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
      PyTuple_SET_ITEM(result.get(), i, frozen(PyTuple_GET_ITEM(items.get(), i)).release());
    }
    return result;
  }
  if (PySlice_Check(attribute)) {
    auto* slice = reinterpret_cast<PySliceObject*>(attribute);
    return checked(PySlice_New(frozen(slice->start).get(), frozen(slice->stop).get(), frozen(slice->step).get()));
  }
  return !PyBool_Check(attribute) && PyIndex_Check(attribute) ? checked(PyNumber_Index(attribute)) : Object(attribute);
}

Object Arguments::for_rule() const {
  Object result = checked(PyTuple_New(op.parameters.size()));
  auto input = inputs.begin();
  for (int parameter = 0; parameter < static_cast<int>(op.parameters.size()); ++parameter) {
    Object value;
    switch (op.parameters[parameter].role) {
      case Role::Opaque:
        value = Py_None;
        break;
      case Role::Attribute:
        value = frozen(bound[parameter]);
        break;
      case Role::Tensors:
        value = checked(PyList_New(0));
        for (; input != inputs.end() && input->parameter == parameter; ++input) {
          if (PyList_Append(value.get(), as_object(input->array.layout.get())) < 0) throw PythonError{};
        }
        break;
      default:
        value = Object::adopt(new_reference_or_none((input++)->array.layout));
    }
    PyTuple_SET_ITEM(result.get(), parameter, value.release());
  }
  return result;
}

void Arguments::refuse(int parameter, const char* expected, PyObject* object) const {
  fail(PyExc_TypeError, op.name + ": argument '" + PyUnicode_AsUTF8(op.parameters[parameter].name.get()) +
                            "' must be " + expected + ", got " + type_name(object));
}

}  // namespace wherry
