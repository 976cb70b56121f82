#include "dispatch/tensor.h"

#include "dispatch/dispatch.h"
#include "runtime/nest.h"
#include "runtime/registry.h"

namespace wherry {

PyTypeObject* tensor_base_type;

namespace {

Tensor& self(PyObject* object) { return *reinterpret_cast<Tensor*>(object); }

// TensorBase(source) shares the source's memory and has no history.
PyObject* construct(PyTypeObject* type, PyObject* arguments, PyObject*) {
  return guarded([&]() -> PyObject* {
    Tensor* source = PyTuple_GET_SIZE(arguments) == 1 ? as_tensor(PyTuple_GET_ITEM(arguments, 0)) : nullptr;
    if (!source) fail(PyExc_TypeError, "make a tensor with wherry.tensor(data) or wherry.empty(shape)");
    return as_object(make_tensor(source->array, type).release());
  });
}

// The hooks on a node that only this tensor keeps alive are in effect the tensor's own, and may refer to it.
Object* own_hooks(Tensor& tensor) {
  return tensor.edge.node && tensor.edge.node->references == 1 ? &output_hooks(tensor.edge) : nullptr;
}

int traverse(PyObject* object, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(self(object).grad.get());
  Py_VISIT(self(object).base.get());
  Py_VISIT(self(object).hooks.get());
  if (Object* hooks = own_hooks(self(object))) Py_VISIT(hooks->get());
  Py_VISIT(self(object).final_hooks.get());
  return 0;
}

int clear(PyObject* object) {
  Tensor& tensor = self(object);
  if (Object* hooks = own_hooks(tensor)) *hooks = {};
  tensor.grad = {}, tensor.base = {}, tensor.hooks = {}, tensor.final_hooks = {};
  return 0;
}

void dealloc(PyObject* object) {
  PyObject_GC_UnTrack(object);
  self(object).~Tensor();
  free_instance(object);
}

PyObject* apply(const Object& op, PyObject* left, PyObject* right) {
  return guarded([&]() -> PyObject* {
    if (!is_operand(left) || !is_operand(right)) Py_RETURN_NOTIMPLEMENTED;
    return call(op, left, right).release();
  });
}

template <Operator which>
PyObject* binary(PyObject* left, PyObject* right) {
  return apply(registry.operators[static_cast<int>(which)], left, right);
}

template <Operator which>
PyObject* in_place(PyObject* left, PyObject* right) {
  return apply(registry.in_place_operators[static_cast<int>(which)], left, right);
}

template <binaryfunc power>
PyObject* without_modulus(PyObject* left, PyObject* right, PyObject* modulus) {
  return modulus == Py_None ? power(left, right) : Py_NewRef(Py_NotImplemented);
}

PyObject* compare(PyObject* left, PyObject* right, int comparison) {
  return apply(registry.operators[static_cast<int>(Operator::Lt) + comparison - Py_LT], left, right);
}

Py_hash_t hash(PyObject* object) { return PyBaseObject_Type.tp_hash(object); }

Py_ssize_t length(PyObject* object) {
  return guarded([&]() -> Py_ssize_t {
    const Geometry& geometry = self(object).array.layout->geometry;
    if (geometry.rank == 0) fail(PyExc_TypeError, "len() of a 0-d tensor");
    return geometry.sizes[0];
  });
}

// With no key active the view needs no plan, which matters because a loop over rows never repeats an index.
PyObject* subscript(PyObject* object, PyObject* key) {
  return guarded([&]() -> PyObject* {
    Tensor& tensor = self(object);
    const Array source = tensor.array;
    const auto window = basic_index(*source.layout, key);
    if (!window) return call(registry.get_item, object, key).release();
    refresh(tensor);
    if (modes.tracer || (modes.grad && tensor.requires_grad)) return call(registry.index, object, key).release();
    return as_object(make_view(tensor, source.view(window->layout.get(), window->shift)).release());
  });
}

int set_requires_grad(PyObject* object, PyObject* value, void*) {
  return guarded([&] {
    Tensor& tensor = self(object);
    if (!value || !PyBool_Check(value)) fail(PyExc_TypeError, "requires_grad must be a bool");
    refresh(tensor);
    const bool wanted = value == Py_True;
    if (wanted == tensor.requires_grad) return 0;
    if (tensor.edge.node) fail(PyExc_RuntimeError, "requires_grad can change only on a leaf; use detach()");
    if (wanted && !is_differentiable(tensor.array.layout->geometry.dtype)) {
      fail(PyExc_RuntimeError, "only tensors of a floating point dtype can require gradients");
    }
    tensor.requires_grad = wanted;
    if (wanted) tensor.tracked = false;  // a leaf starts a history of its own
    return 0;
  });
}

int set_grad(PyObject* object, PyObject* value, void*) {
  return guarded([&] {
    Tensor* grad = !value || value == Py_None ? nullptr : expect_tensor(value, "grad");
    const Layout& layout = *self(object).array.layout;
    if (grad && (value == object || !same_type(*grad->array.layout, layout))) {
      fail(PyExc_RuntimeError, "grad must be another tensor of the same shape, dtype and device");
    }
    touch(object, "grad", true);
    self(object).grad = grad;
    return 0;
  });
}

int set_data(PyObject* object, PyObject* value, void*) {
  return guarded([&] {
    Tensor &tensor = self(object), &source = *expect_tensor(value ? value : Py_None, "data");
    if (tensor.requires_grad && !is_differentiable(source.array.layout->geometry.dtype)) {
      fail(PyExc_RuntimeError, "the data of a tensor that requires grad must have a floating point dtype");
    }
    touch(object, "data", true);
    tensor.array = source.array;
    tensor.base = {};
    return 0;
  });
}

PyObject* stand_in_for(PyObject* object, PyObject* source) {
  return guarded([&] {
    self(object).array.storage->stand_in_for(*expect_tensor(source, "the source")->array.storage);
    return Py_NewRef(Py_None);
  });
}

// A trace has to learn whose memory the new tensor shows.
PyObject* data_of(Tensor& tensor) {
  if (modes.tracer && observer) return PyObject_CallMethod(as_object(&tensor), "detach", nullptr);
  return as_object(make_tensor(tensor.array).release());
}

PyObject* dict_in(Object& holder) {
  if (!holder) holder = checked(PyDict_New());
  return Py_NewRef(holder.get());
}

#define GETTER(expression)                        \
  [](PyObject* object, auto) {                    \
    Tensor& tensor = self(object);                \
    return guarded([&] { return (expression); }); \
  }

PyGetSetDef properties[] = {
    {"shape", GETTER(Py_NewRef(shape_of(*tensor.array.layout)))},
    {"dtype", GETTER(new_reference_or_none(registry.dtypes[static_cast<int>(tensor.array.layout->geometry.dtype)]))},
    {"ndim", GETTER(PyLong_FromLong(tensor.array.layout->geometry.rank))},
    {"requires_grad", GETTER((refresh(tensor), PyBool_FromLong(tensor.requires_grad))), set_requires_grad},
    {"is_leaf", GETTER((refresh(tensor), PyBool_FromLong(!tensor.edge.node)))},
    {"grad", GETTER((touch(object, "grad", false), new_reference_or_none(tensor.grad))), set_grad},
    {"data", GETTER(data_of(tensor)), set_data},
    {"_layout", GETTER(new_reference_or_none(tensor.array.layout))},
    {"_base", GETTER(new_reference_or_none(Ref<Tensor>(base_of(tensor))))},
    {"_tracked", GETTER(PyBool_FromLong(tensor.tracked))},
    {"_version", GETTER(PyLong_FromUnsignedLongLong(tensor.array.storage->version))},
    {"_storage_users",
     GETTER(PyLong_FromLongLong(tensor.array.storage->references + is_foreign(*tensor.array.storage)))},
    {"_hooks", GETTER((refresh(tensor), dict_in(tensor.edge.node ? output_hooks(tensor.edge) : tensor.hooks)))},
    {"_final_hooks", GETTER(dict_in(tensor.final_hooks))},
    {},
};

PyMethodDef methods[] = {
    {"numel", GETTER(PyLong_FromLongLong(tensor.array.layout->geometry.numel)), METH_NOARGS},
    {"dim", GETTER(PyLong_FromLong(tensor.array.layout->geometry.rank)), METH_NOARGS},
    {"data_ptr", GETTER(PyLong_FromVoidPtr(tensor.array.data())), METH_NOARGS},
    {"storage_offset", GETTER(PyLong_FromLongLong(tensor.array.offset)), METH_NOARGS},
    {"_release_storage", GETTER((tensor.array.storage->release(), Py_NewRef(Py_None))), METH_NOARGS},
    {"_forget_history", GETTER((tensor.edge = {}, tensor.base = {}, tensor.requires_grad = false, Py_NewRef(Py_None))),
     METH_NOARGS},
    {"_stand_in_for", stand_in_for, METH_O},
    {"_refill_storage", GETTER((tensor.array.storage->refill(), Py_NewRef(Py_None))), METH_NOARGS},
    {},
};

}  // namespace

void create_tensor_type() {
  PyType_Slot slots[] = {
      slot(Py_tp_new, construct),
      slot(Py_tp_dealloc, dealloc),
      slot(Py_tp_traverse, traverse),
      slot(Py_tp_clear, clear),
      slot(Py_tp_hash, hash),
      slot(Py_tp_richcompare, compare),
      slot(Py_mp_length, length),
      slot(Py_mp_subscript, subscript),
      slot(Py_nb_add, binary<Operator::Add>),
      slot(Py_nb_subtract, binary<Operator::Sub>),
      slot(Py_nb_multiply, binary<Operator::Mul>),
      slot(Py_nb_true_divide, binary<Operator::Div>),
      slot(Py_nb_floor_divide, binary<Operator::FloorDiv>),
      slot(Py_nb_remainder, binary<Operator::Mod>),
      slot(Py_nb_power, without_modulus<binary<Operator::Pow>>),
      slot(Py_nb_and, binary<Operator::And>),
      slot(Py_nb_or, binary<Operator::Or>),
      slot(Py_nb_xor, binary<Operator::Xor>),
      slot(Py_nb_matrix_multiply, binary<Operator::MatMul>),
      slot(Py_nb_inplace_add, in_place<Operator::Add>),
      slot(Py_nb_inplace_subtract, in_place<Operator::Sub>),
      slot(Py_nb_inplace_multiply, in_place<Operator::Mul>),
      slot(Py_nb_inplace_true_divide, in_place<Operator::Div>),
      slot(Py_nb_inplace_floor_divide, in_place<Operator::FloorDiv>),
      slot(Py_nb_inplace_remainder, in_place<Operator::Mod>),
      slot(Py_nb_inplace_power, without_modulus<in_place<Operator::Pow>>),
      slot(Py_nb_inplace_and, in_place<Operator::And>),
      slot(Py_nb_inplace_or, in_place<Operator::Or>),
      slot(Py_nb_inplace_xor, in_place<Operator::Xor>),
      {Py_tp_getset, properties},
      {Py_tp_methods, methods},
      {},
  };
  tensor_base_type =
      create_type("wherry._native.TensorBase", sizeof(Tensor), Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots);
}

Ref<Tensor> make_tensor(Array array, PyTypeObject* type) {
  if (!type) type = reinterpret_cast<PyTypeObject*>(registry.tensor_type.get());
  // tp_alloc zeroes the object, which is every field's empty state.
  auto tensor = Ref<Tensor>::adopt(&self(checked(type->tp_alloc(type, 0)).release()));
  tensor->array = std::move(array);
  return tensor;
}

Ref<Tensor> make_view(Tensor& source, Array array) {
  Ref<Tensor> view = make_tensor(std::move(array));
  Tensor* base = is_leaf_variable(source) ? nullptr : base_of(source);
  view->base = base ? base : &source;
  view->tracked = modes.grad && (!base || source.tracked);
  view->rewrites = view->base->rewrites;
  return view;
}

Tensor* expect_tensor(PyObject* object, const char* role) {
  Tensor* tensor = as_tensor(object);
  if (!tensor) fail(PyExc_TypeError, std::string(role) + " must be a tensor, got " + type_name(object));
  return tensor;
}

}  // namespace wherry
