// The specialisations are Python tuples, which wherry/compiler/function.py makes and the garbage collector can see.
#include "dispatch/compiled.h"

#include <structmember.h>

#include <algorithm>
#include <cstring>

#include "dispatch/dispatch.h"
#include "runtime/gil.h"

namespace wherry {

PyTypeObject *program_type, *jitted_type;

namespace {

struct Jitted {
  PyObject_HEAD
  vectorcallfunc entry;
  PyObject* entries;  // a list
};

// The fields of Entry and Source, and the members of Found.
enum { kGradMode, kAutocast, kArguments, kGuards, kSources, kRun, kFinish };
enum { kFound, kHolder, kKey, kLayout, kRequiresGrad, kIsLeaf, kWritten };
enum { kArgument, kHeld, kPlace, kGrad, kNumber };

PyObject* item(PyObject* tuple, Py_ssize_t index) { return PyTuple_GET_ITEM(tuple, index); }

// Numbers, text and tuples of them are compared by value, and everything else by identity.
bool is_same(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (!a || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_Check(a))
    return !std::memcmp(&reinterpret_cast<PyFloatObject*>(a)->ob_fval, &reinterpret_cast<PyFloatObject*>(b)->ob_fval,
                        sizeof(double));
  if (PyTuple_Check(a)) {
    const Py_ssize_t size = PyTuple_GET_SIZE(a);
    return size == PyTuple_GET_SIZE(b) &&
           std::equal(&PyTuple_GET_ITEM(a, 0), &PyTuple_GET_ITEM(a, 0) + size, &PyTuple_GET_ITEM(b, 0), is_same);
  }
  const bool is_value = PyUnicode_Check(a) || PyBytes_Check(a) || PySlice_Check(a) || PyRange_Check(a) ||
                        PyMethod_Check(a) || PyFrozenSet_Check(a) || !std::strcmp(Py_TYPE(a)->tp_name, "device") ||
                        (!as_tensor(a) && is_operand(a));
  const int equal = is_value ? PyObject_RichCompareBool(a, b, Py_EQ) : 0;
  if (equal < 0) throw PythonError{};
  return equal;
}

// As Place.get in wherry/compiler/state.py. Null if nothing is there.
Object at_place(PyObject* holder, PyObject* key) {
  if (PyDict_Check(holder)) return PyDict_GetItem(holder, key);
  if (PyCell_Check(holder)) return PyCell_GET(holder);
  if (PyList_Check(holder)) {
    const Py_ssize_t index = PyLong_AsSsize_t(key);
    return index < PyList_GET_SIZE(holder) ? PyList_GET_ITEM(holder, index) : nullptr;
  }
  Object value = Object::adopt(PyObject_GetAttr(holder, key));
  if (!value) PyErr_Clear();
  return value;
}

bool holds(PyObject* guard) {
  PyObject *holder = item(guard, 0), *key = item(guard, 1), *expected = item(guard, 2);
  if (key == Py_Ellipsis) return PyObject_Size(holder) == PyLong_AsSsize_t(expected);
  if (Tensor* tensor = key == Py_None ? as_tensor(holder) : nullptr) {  // the two show the same memory
    const Array &first = tensor->array, &second = as_tensor(expected)->array;
    return first.storage.get() == second.storage.get() && first.offset == second.offset;
  }
  return is_same(at_place(holder, key).get(), expected);
}

bool fits(PyObject* entry, PyObject* const* arguments, Py_ssize_t count) {
  PyObject* expected = item(entry, kArguments);
  if (PyTuple_GET_SIZE(expected) != count || (item(entry, kGradMode) == Py_True) != modes.grad) return false;
  for (Py_ssize_t i = 0; i < count; ++i) {
    Tensor* tensor = as_tensor(arguments[i]);
    if (tensor ? as_object(tensor->array.layout.get()) != item(expected, i)
               : !is_same(arguments[i], item(expected, i))) {
      return false;
    }
  }
  PyObject* guards = item(entry, kGuards);
  return is_same(modes.autocast ? modes.autocast : Py_None, item(entry, kAutocast)) &&
         std::all_of(&PyTuple_GET_ITEM(guards, 0), &PyTuple_GET_ITEM(guards, 0) + PyTuple_GET_SIZE(guards), holds);
}

using Inputs = std::pmr::vector<Ref<Tensor>>;

// The number that a source names, as a tensor.
Ref<Tensor> number_from(PyObject* group, PyObject* key) {
  PyObject *value = PyDict_GetItem(group, item(key, 0)), *index = item(key, 1);
  if (value && index != Py_None) {
    const Py_ssize_t place = PyLong_AsSsize_t(index);
    value = PyTuple_Check(value) && place < PyTuple_GET_SIZE(value) ? item(value, place) : nullptr;
  }
  if (!value || !(PyFloat_Check(value) || PyLong_Check(value))) return {};
  Ref<Tensor> tensor = make_tensor(Array::empty(number_layout(DType::Float64)));
  *reinterpret_cast<double*>(tensor->array.data()) = PyFloat_AsDouble(value);
  return tensor;
}

// False if an input is not as it was when the function was traced.
bool gather(PyObject* sources, PyObject* const* arguments, Inputs& inputs) {
  inputs.clear();
  inputs.reserve(PyTuple_GET_SIZE(sources));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(sources); ++i) {
    PyObject *source = item(sources, i), *holder = item(source, kHolder);
    Ref<Tensor>& tensor = inputs.emplace_back();
    switch (PyLong_AsLong(item(source, kFound))) {
      case kArgument:
        tensor = as_tensor(arguments[PyLong_AsLong(holder)]);
        break;
      case kHeld:
        tensor = as_tensor(holder);
        break;
      case kPlace:
        if (const Object value = at_place(holder, item(source, kKey))) tensor = as_tensor(value.get());
        break;
      case kGrad:
        tensor = inputs[PyLong_AsLong(holder)]->grad;
        break;
      default:
        tensor = number_from(holder, item(source, kKey));
    }
    if ((tensor ? as_object(tensor->array.layout.get()) : Py_None) != item(source, kLayout)) return false;
    if (!tensor) continue;
    refresh(*tensor);
    if (tensor->requires_grad != (item(source, kRequiresGrad) == Py_True)) return false;
    if (!tensor->edge.node != (item(source, kIsLeaf) == Py_True)) return false;
  }
  return true;
}

// The graph takes its inputs to be apart. Two that are known to be one have a guard, and the second is not read.
bool writes_to_shared_memory(PyObject* sources, const Inputs& inputs) {
  const InUse counted([&](auto visit) {
    for (const auto& input : inputs) {
      if (input) visit(input->array.storage);
    }
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (item(item(sources, i), kWritten) != Py_True) continue;
    const Array& target = inputs[i]->array;
    if (target.storage->running == 1 && !target.storage->written_unseen()) continue;
    const char *first = target.data(), *last = first + target.layout->bytes();
    for (size_t j = 0; j < inputs.size(); ++j) {
      if (j == i || !inputs[j] || item(item(sources, j), kWritten) == Py_None) continue;
      const Array& other = inputs[j]->array;
      if (other.storage.get() != target.storage.get() && !(other.storage->owner || target.storage->owner)) continue;
      if (other.data() < last && first < other.data() + other.layout->bytes()) return true;
    }
  }
  return false;
}

template <class Tensors>
Object list_of(const Tensors& tensors) {
  Object list = checked(PyList_New(tensors.size()));
  for (size_t i = 0; i < tensors.size(); ++i) PyList_SET_ITEM(list.get(), i, new_reference_or_none(tensors[i]));
  return list;
}

Object run(PyObject* entry, const Inputs& inputs) {
  PyObject *runner = item(entry, kRun), *finish = item(entry, kFinish);
  Object outputs;
  if (Py_TYPE(runner) == program_type) {
    const Program& program = reinterpret_cast<ProgramObject*>(runner)->program;
    Inputs results(program.outputs.size(), inputs.get_allocator());
    static_assert(sizeof(Ref<Tensor>) == sizeof(Tensor*));
    program.call(reinterpret_cast<Tensor* const*>(inputs.data()), results.data());
    if (finish == Py_None) return as_object(results[0].get());
    outputs = list_of(results);
  } else {
    outputs = call(runner, list_of(inputs).get());
    if (finish == Py_None) return checked(PySequence_GetItem(outputs.get(), 0));
  }
  return call(finish, list_of(inputs).get(), outputs.get());
}

// NotImplemented if no entry fits, and Ellipsis if one does but its inputs overlap.
Object run_first_fit(PyObject* entries, PyObject* const* arguments, Py_ssize_t count) {
  alignas(16) char buffer[512];
  std::pmr::monotonic_buffer_resource memory(buffer, sizeof buffer);
  Inputs inputs(&memory);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(entries); ++i) {
    const Object entry = PyList_GET_ITEM(entries, i);
    PyObject* sources = item(entry.get(), kSources);
    if (!fits(entry.get(), arguments, count) || !gather(sources, arguments, inputs)) continue;
    if (i > 0 && i < PyList_GET_SIZE(entries)) {  // those in use drift to the front, and the last is dropped first
      std::swap(PyList_GET_ITEM(entries, i), PyList_GET_ITEM(entries, i / 2));
    }
    return writes_to_shared_memory(sources, inputs) ? Object(Py_Ellipsis) : run(entry.get(), inputs);
  }
  return Py_NotImplemented;
}

PyObject* enter(PyObject* object, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  return guarded([&] {
    const Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (!keywords && !modes.tracer) {
      Object result = run_first_fit(reinterpret_cast<Jitted*>(object)->entries, arguments, count);
      if (result.get() != Py_NotImplemented && result.get() != Py_Ellipsis) return result.release();
    }
    static PyObject* const name = PyUnicode_InternFromString("_call");
    return checked(PyObject_Vectorcall(checked(PyObject_GetAttr(object, name)).get(), arguments, count, keywords))
        .release();
  });
}

PyObject* run_entries(PyObject*, PyObject* arguments) {
  return guarded([&]() -> PyObject* {
    PyObject *entries, *leaves;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &entries, &PyTuple_Type, &leaves)) return nullptr;
    return run_first_fit(entries, &PyTuple_GET_ITEM(leaves, 0), PyTuple_GET_SIZE(leaves)).release();
  });
}

PyObject* construct_jitted(PyTypeObject* type, PyObject*, PyObject*) {
  return guarded([&] {
    Object object = checked(type->tp_alloc(type, 0));
    Jitted& jitted = *reinterpret_cast<Jitted*>(object.get());
    jitted.entry = enter;
    jitted.entries = checked(PyList_New(0)).release();
    type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;  // before 3.12 a Python subclass does not inherit it
    return object.release();
  });
}

int traverse_jitted(PyObject* object, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(reinterpret_cast<Jitted*>(object)->entries);
  return 0;
}

void dealloc_jitted(PyObject* object) {
  PyObject_GC_UnTrack(object);
  Py_XDECREF(reinterpret_cast<Jitted*>(object)->entries);
  free_instance(object);
}

Program& program_in(PyObject* object) { return reinterpret_cast<ProgramObject*>(object)->program; }

PyObject* construct_program(PyTypeObject* type, PyObject*, PyObject*) {
  PyObject* object = type->tp_alloc(type, 0);
  if (object) new (&program_in(object)) Program;
  return object;
}

void dealloc_program(PyObject* object) {
  program_in(object).~Program();
  free_instance(object);
}

bool lies_as(const Layout& given, const Layout& wanted) {
  const Geometry &a = given.geometry, &b = wanted.geometry;
  bool same = same_type(given, wanted);
  for (int dim = 0; same && dim < a.rank; ++dim)
    same = a.strides[dim] == b.strides[dim] || a.sizes[dim] == 1 || !a.numel;
  return same;
}

// program(inputs) gives the list of its outputs.
PyObject* call_with_list(PyObject* object, PyObject* arguments, PyObject*) {
  return guarded([&]() -> PyObject* {
    const Program& program = program_in(object);
    PyObject* list;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &list)) return nullptr;
    std::vector<Ref<Tensor>> inputs, results(program.outputs.size());
    for (const auto& layout : program.inputs) {
      PyObject* input = PyList_GetItem(list, inputs.size());
      if (!input) return nullptr;
      if (!lies_as(*inputs.emplace_back(expect_tensor(input, "an input"))->array.layout, *layout)) {
        fail(PyExc_RuntimeError, "jit: a tensor no longer has the layout that it was compiled for");
      }
    }
    program.call(reinterpret_cast<Tensor* const*>(inputs.data()), results.data());
    return list_of(results).release();
  });
}

}  // namespace

void create_compiled_types() {
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Jitted, entry), READONLY},
                                  {"_entries", T_OBJECT, offsetof(Jitted, entries), READONLY},
                                  {}};
  static PyMethodDef methods[] = {{"_run", run_entries, METH_VARARGS}, {}};
  PyType_Slot jitted[] = {
      slot(Py_tp_new, construct_jitted),
      slot(Py_tp_dealloc, dealloc_jitted),
      slot(Py_tp_traverse, traverse_jitted),
      slot(Py_tp_call, PyVectorcall_Call),
      {Py_tp_members, members},
      {Py_tp_methods, methods},
      {},
  };
  jitted_type = create_type("wherry._native.JittedBase", sizeof(Jitted),
                            Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC, jitted);
  PyType_Slot program[] = {
      slot(Py_tp_new, construct_program), slot(Py_tp_dealloc, dealloc_program), slot(Py_tp_call, call_with_list), {}};
  program_type = create_type("wherry._native.Program", sizeof(ProgramObject), 0, program);
}

}  // namespace wherry
