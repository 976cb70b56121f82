// Everything about a tensor but its data. Layouts are interned, so equal ones are the same object and a
// plan's key is a list of pointers.
#pragma once

#include "abi/kernel.h"
#include "runtime/object.h"

namespace wherry {

struct Layout {
  PyObject_HEAD
  Geometry geometry;
  int device;    // 0 is the CPU, and a GPU is one more than its index
  int64_t span;  // elements from the first to the last, gaps included
  bool contiguous;
  bool dense;      // contiguous in some order of the dimensions
  bool is_number;  // stands for a Python number
  PyObject* shape;
  uint64_t hash;

  int64_t bytes() const { return span * item_size(geometry.dtype); }
};

extern PyTypeObject* layout_type;

void create_layout_type();

// Reads dtype, rank, sizes and strides of `geometry`, and refuses what cannot be addressed.
Ref<Layout> intern(const Geometry& geometry, int device = 0);

void set_contiguous_strides(Geometry& geometry);
void append_dimension(Geometry& geometry, int64_t size, int64_t stride);
Layout* number_layout(DType dtype);
bool same_shape(const Layout& a, const Layout& b);
bool same_type(const Layout& a, const Layout& b);  // shape, dtype and device
PyObject* shape_of(Layout& layout);                // borrowed
PyObject* strides_of(const Layout& layout);
Layout* as_layout(PyObject* object);

inline uint64_t hash_step(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
  return hash ^ (hash >> 29);
}

}  // namespace wherry
