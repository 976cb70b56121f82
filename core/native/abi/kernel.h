// All that the runtime and a kernel library know of each other.
#pragma once

#include <cstdint>

namespace wherry {

// The same order as in wherry/_dtypes.py.
enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128
};

constexpr int kDTypes = 11;
constexpr int kMaxRank = 16;

constexpr int64_t item_size(DType dtype) {
  constexpr int64_t sizes[kDTypes] = {1, 1, 1, 4, 8, 2, 2, 4, 8, 8, 16};
  return sizes[static_cast<int>(dtype)];
}

constexpr bool is_differentiable(DType dtype) { return dtype >= DType::Float16; }

struct Geometry {
  DType dtype;
  int rank;
  int64_t numel;
  int64_t sizes[kMaxRank];
  int64_t strides[kMaxRank];  // in elements
};

// A tensor, or a Python number as a tensor of rank 0. Both fields are null for an argument that is None.
struct Operand {
  char* data;
  const Geometry* geometry;

  explicit operator bool() const { return geometry != nullptr; }
  DType dtype() const { return geometry->dtype; }
  int64_t numel() const { return geometry->numel; }
  int64_t size(int dim) const { return geometry->sizes[dim < 0 ? dim + geometry->rank : dim]; }
  int64_t stride(int dim) const { return geometry->strides[dim < 0 ? dim + geometry->rank : dim]; }
  char* at(int64_t element) const { return data + element * item_size(dtype()); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

struct Call {
  const Operand* operands;  // the op's operands in order, lists flattened, then its outputs
  int count;
  const int64_t* settings;  // what the op's rule worked out
  const char* prepared;     // the cached copy of a constant operand (see Plan::preparation), or null
};

using Kernel = void (*)(const Call&);

// The inner loop of an elementwise op: `count` contiguous elements of each input, then of the output.
using Loop = void (*)(char* const* arrays, int64_t count);

// The inner loop of a reduction: `count` contiguous elements into one.
using Fold = void (*)(const char* elements, int64_t count, char* result);

// What the runtime lends to a kernel library.
struct Host {
  void (*parallel)(int64_t tasks, void (*run)(void* context, int64_t task), void* context);
  int (*threads)();
};

}  // namespace wherry
