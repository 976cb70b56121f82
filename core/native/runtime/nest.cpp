#include "runtime/nest.h"

#include <algorithm>

namespace wherry {
namespace {

int64_t broadcast_stride(const Geometry& operand, const Geometry& whole, int dim) {
  const int own = dim - (whole.rank - operand.rank);
  if (own < 0 || operand.sizes[own] == 1) return 0;
  if (operand.sizes[own] != whole.sizes[dim]) fail(PyExc_RuntimeError, "the operands of a loop do not broadcast");
  return operand.strides[own];
}

}  // namespace

std::vector<int64_t> loop_nest(const std::vector<Layout*>& layouts) {
  const Geometry& whole = layouts.back()->geometry;
  std::vector<int> order;
  for (int dim = 0; dim < whole.rank; ++dim) {
    if (whole.sizes[dim] != 1) order.push_back(dim);
  }
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return whole.strides[a] > whole.strides[b]; });

  std::vector<int64_t> sizes;
  std::vector<int> innermost;  // of the dimensions merged into each loop
  for (int dim : order) {
    const bool merges = !sizes.empty() && std::all_of(layouts.begin(), layouts.end(), [&](Layout* layout) {
      return broadcast_stride(layout->geometry, whole, innermost.back()) ==
             broadcast_stride(layout->geometry, whole, dim) * whole.sizes[dim];
    });
    if (merges) {
      sizes.back() *= whole.sizes[dim];
      innermost.back() = dim;
    } else {
      sizes.push_back(whole.sizes[dim]);
      innermost.push_back(dim);
    }
  }

  if (sizes.empty()) return std::vector<int64_t>(2 + layouts.size(), 1);
  std::vector<int64_t> nest{static_cast<int64_t>(sizes.size())};
  nest.insert(nest.end(), sizes.begin(), sizes.end());
  for (Layout* layout : layouts) {
    for (int dim : innermost) nest.push_back(broadcast_stride(layout->geometry, whole, dim));
  }
  return nest;
}

std::optional<Window> basic_index(const Layout& source, PyObject* key) {
  const bool several = PyTuple_Check(key);
  PyObject* const* items = several ? &PyTuple_GET_ITEM(key, 0) : &key;
  const Py_ssize_t count = several ? PyTuple_GET_SIZE(key) : 1;
  const Geometry& from = source.geometry;

  Py_ssize_t consumed = 0, ellipses = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (PyLong_CheckExact(items[i]) || PySlice_Check(items[i])) {
      ++consumed;
    } else if (items[i] == Py_Ellipsis) {
      ++ellipses;
    } else if (items[i] != Py_None) {
      return std::nullopt;
    }
  }
  if (ellipses > 1) fail(PyExc_IndexError, "an index can hold only one ellipsis (...)");
  if (consumed > from.rank) {
    fail(PyExc_IndexError, "too many indices: got " + std::to_string(consumed) + " for a tensor with " +
                               std::to_string(from.rank) + " dimensions");
  }

  Geometry to;
  to.dtype = from.dtype, to.rank = 0;
  int64_t shift = 0;
  int dim = 0;
  auto keep = [&](int dims) {
    for (; dims > 0; --dims, ++dim) append_dimension(to, from.sizes[dim], from.strides[dim]);
  };
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (items[i] == Py_None) {
      append_dimension(to, 1, dim < from.rank ? from.sizes[dim] * from.strides[dim] : 1);
    } else if (items[i] == Py_Ellipsis) {
      keep(from.rank - consumed);
    } else if (PySlice_Check(items[i])) {
      Py_ssize_t start, stop, step;
      if (PySlice_Unpack(items[i], &start, &stop, &step) < 0) throw PythonError{};
      if (step < 0) fail(PyExc_ValueError, "a slice's step must be greater than zero; use flip to reverse");
      const int64_t size = PySlice_AdjustIndices(from.sizes[dim], &start, &stop, step);
      append_dimension(to, size, from.strides[dim] * (size > 1 ? step : 1));
      shift += start * from.strides[dim++];
    } else {
      const Py_ssize_t index = PyNumber_AsSsize_t(items[i], PyExc_IndexError), size = from.sizes[dim];
      if (index == -1 && PyErr_Occurred()) throw PythonError{};
      if (index < -size || index >= size) {
        fail(PyExc_IndexError, "index " + std::to_string(index) + " is out of bounds for dimension " +
                                   std::to_string(dim) + " with size " + std::to_string(size));
      }
      shift += (index < 0 ? index + size : index) * from.strides[dim++];
    }
  }
  keep(from.rank - dim);
  return Window{intern(to, source.device), shift};
}

}  // namespace wherry
