#include "runtime/layout.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/gpu.h"
#include "runtime/registry.h"

namespace wherry {

PyTypeObject* layout_type;

namespace {

// Far past any memory, and small enough that a count of bytes, or the sum of a few, cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;

auto& interned = *new std::unordered_multimap<uint64_t, Layout*>;

Layout& self(PyObject* object) { return *reinterpret_cast<Layout*>(object); }

int64_t bounded_product(int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxElements) {
    fail(PyExc_RuntimeError, "the tensor is too large: its number of elements overflows");
  }
  return product;
}

// Whether the dimensions, innermost last in `order`, leave no gaps.
bool fills_memory(const Geometry& geometry, const int* order) {
  int64_t expected = 1;
  for (int i = geometry.rank - 1; i >= 0; --i) {
    const int dim = order[i];
    if (geometry.sizes[dim] != 1 && geometry.strides[dim] != expected) return geometry.numel == 0;
    expected *= geometry.sizes[dim];
  }
  return true;
}

Ref<Layout> create(Geometry geometry, int device) {
  int64_t span = 1, bound = 1;
  geometry.numel = 1;
  for (int dim = 0; dim < geometry.rank; ++dim) {
    const int64_t size = geometry.sizes[dim];
    if (size < 0) fail(PyExc_RuntimeError, "a size cannot be negative, got " + std::to_string(size));
    if (geometry.strides[dim] < 0) fail(PyExc_ValueError, "negative strides are not supported; pass a copy");
    bound = bounded_product(bound, std::max<int64_t>(size, 1));
    geometry.numel *= size;
    if (size) span += bounded_product(size - 1, geometry.strides[dim]);
  }
  auto layout = Ref<Layout>::adopt(&self(checked(layout_type->tp_alloc(layout_type, 0)).release()));
  layout->geometry = geometry;
  layout->device = device;
  layout->span = geometry.numel ? bounded_product(span, 1) : 0;
  int order[kMaxRank];
  for (int dim = 0; dim < geometry.rank; ++dim) order[dim] = dim;
  layout->contiguous = layout->dense = fills_memory(geometry, order);
  if (!layout->contiguous) {
    std::stable_sort(order, order + geometry.rank,
                     [&](int a, int b) { return geometry.strides[a] > geometry.strides[b]; });
    layout->dense = fills_memory(geometry, order);
  }
  return layout;
}

void dealloc(PyObject* object) {
  auto [first, last] = interned.equal_range(self(object).hash);
  auto entry = std::find_if(first, last, [&](auto& item) { return item.second == &self(object); });
  if (entry != last) interned.erase(entry);
  Py_XDECREF(self(object).shape);
  free_instance(object);
}

Object tuple_of(const int64_t* values, int count) {
  Object tuple = checked(PyTuple_New(count));
  for (int i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.get(), i, checked(PyLong_FromLongLong(values[i])).release());
  return tuple;
}

DType dtype_from(PyObject* object) {
  for (int code = 0; code < kDTypes; ++code) {
    if (registry.dtypes[code].get() == object) return static_cast<DType>(code);
  }
  fail(PyExc_TypeError, "expected a dtype such as wherry.float32, got " + type_name(object));
}

PyObject* construct(PyTypeObject*, PyObject* arguments, PyObject* keywords) {
  return guarded([&]() -> PyObject* {
    static const char* names[] = {"shape", "dtype", "strides", nullptr};
    PyObject *shape, *dtype, *strides = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|O", const_cast<char**>(names), &shape, &dtype,
                                     &strides)) {
      return nullptr;
    }
    Geometry geometry{dtype_from(dtype)};
    const Object sizes = checked(PySequence_Tuple(shape));
    for (Py_ssize_t dim = 0; dim < PyTuple_GET_SIZE(sizes.get()); ++dim) {
      append_dimension(geometry, checked_integer(PyTuple_GET_ITEM(sizes.get(), dim)), 0);
    }
    if (strides == Py_None) {
      set_contiguous_strides(geometry);
    } else {
      const Object steps = checked(PySequence_Tuple(strides));
      if (PyTuple_GET_SIZE(steps.get()) != geometry.rank) fail(PyExc_RuntimeError, "each size needs one stride");
      for (int dim = 0; dim < geometry.rank; ++dim) {
        geometry.strides[dim] = checked_integer(PyTuple_GET_ITEM(steps.get(), dim));
      }
    }
    return as_object(intern(geometry).release());
  });
}

#define GETTER(name, expression)                   \
  {name, [](PyObject* object, void*) {             \
     Layout& layout = self(object);                \
     return guarded([&] { return (expression); }); \
   }}

PyGetSetDef properties[] = {
    GETTER("shape", Py_NewRef(shape_of(layout))),
    GETTER("strides", strides_of(layout)),
    GETTER("dtype", Py_NewRef(registry.dtypes[static_cast<int>(layout.geometry.dtype)].get())),
    GETTER("ndim", PyLong_FromLong(layout.geometry.rank)),
    GETTER("numel", PyLong_FromLongLong(layout.geometry.numel)),
    GETTER("span", PyLong_FromLongLong(layout.span)),
    GETTER("contiguous", PyBool_FromLong(layout.contiguous)),
    GETTER("dense", PyBool_FromLong(layout.dense)),
    GETTER("device", PyLong_FromLong(layout.device)),
    GETTER("is_number", PyBool_FromLong(layout.is_number)),
    {},
};

PyObject* on_device(PyObject* object, PyObject* number) {
  return guarded([&] {
    const int64_t device = checked_integer(number);
    if (device < 0 || device >= gpu::kMaxDevices) fail(PyExc_ValueError, "there is no such device");
    return device == self(object).device ? Py_NewRef(object)
                                         : as_object(intern(self(object).geometry, device).release());
  });
}

PyMethodDef methods[] = {{"on", on_device, METH_O}, {}};

}  // namespace

void create_layout_type() {
  PyType_Slot slots[] = {slot(Py_tp_new, construct),
                         slot(Py_tp_dealloc, dealloc),
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {}};
  layout_type = create_type("wherry._native.Layout", sizeof(Layout), 0, slots);
}

Ref<Layout> intern(const Geometry& geometry, int device) {
  uint64_t hash = hash_step(static_cast<uint64_t>(geometry.dtype) << 32 | device, geometry.rank);
  for (int dim = 0; dim < geometry.rank; ++dim) {
    hash = hash_step(hash_step(hash, geometry.sizes[dim]), geometry.strides[dim]);
  }
  for (auto [entry, last] = interned.equal_range(hash); entry != last; ++entry) {
    const Geometry& known = entry->second->geometry;
    if (known.dtype == geometry.dtype && known.rank == geometry.rank && entry->second->device == device &&
        std::equal(known.sizes, known.sizes + known.rank, geometry.sizes) &&
        std::equal(known.strides, known.strides + known.rank, geometry.strides)) {
      return entry->second;
    }
  }
  Ref<Layout> layout = create(geometry, device);
  layout->hash = hash;
  interned.emplace(hash, layout.get());
  return layout;
}

void set_contiguous_strides(Geometry& geometry) {
  int64_t stride = 1;
  for (int dim = geometry.rank - 1; dim >= 0; --dim) {
    geometry.strides[dim] = stride;
    stride = bounded_product(stride, std::max<int64_t>(geometry.sizes[dim], 1));
  }
}

void append_dimension(Geometry& geometry, int64_t size, int64_t stride) {
  if (geometry.rank == kMaxRank) {
    fail(PyExc_RuntimeError, "a tensor has at most " + std::to_string(kMaxRank) + " dimensions");
  }
  geometry.sizes[geometry.rank] = size;
  geometry.strides[geometry.rank++] = stride;
}

Layout* number_layout(DType dtype) {
  static Layout* layouts[kDTypes];
  Layout*& layout = layouts[static_cast<int>(dtype)];
  if (!layout) {
    layout = create(Geometry{dtype}, 0).release();
    layout->is_number = true;
  }
  return layout;
}

bool same_shape(const Layout& a, const Layout& b) {
  const Geometry &x = a.geometry, &y = b.geometry;
  return std::equal(x.sizes, x.sizes + x.rank, y.sizes, y.sizes + y.rank);
}

bool same_type(const Layout& a, const Layout& b) {
  return a.geometry.dtype == b.geometry.dtype && a.device == b.device && same_shape(a, b);
}

PyObject* shape_of(Layout& layout) {
  if (!layout.shape) {
    Object shape = call(registry.size_type, tuple_of(layout.geometry.sizes, layout.geometry.rank).get());
    Py_XSETREF(layout.shape, shape.release());
  }
  return layout.shape;
}

PyObject* strides_of(const Layout& layout) { return tuple_of(layout.geometry.strides, layout.geometry.rank).release(); }

Layout* as_layout(PyObject* object) {
  if (Py_TYPE(object) != layout_type) fail(PyExc_TypeError, "expected a Layout, got " + type_name(object));
  return &self(object);
}

}  // namespace wherry
