// Memory shared with NumPy and through DLPack, without copies.
#include <pybind11/numpy.h>

#include <algorithm>

#include "bindings/casters.h"

namespace wherry {
namespace {

// The binary interface that the DLPack specification, version 1, prescribes.
struct Description {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *sizes, *strides;
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";
  Description tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";
  uint32_t major = 1, minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Description tensor;
};

constexpr int32_t kHostDevice = 1, kCudaDevice = 2, kPinnedHostDevice = 3;
constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint8_t kTypeCodes[kDTypes] = {6, 1, 0, 0, 0, 2, 4, 2, 2, 5, 5};

Ref<Tensor> borrow(char* data, const Geometry& geometry, bool read_only, const py::handle& owner, int device = 0) {
  const Ref<Layout> layout = intern(geometry, device);
  if (reinterpret_cast<uintptr_t>(data) % std::min<int64_t>(item_size(geometry.dtype), 8)) {
    throw py::value_error("the array's memory is not aligned to its elements; pass a copy");
  }
  if (layout->span == 0) return make_tensor(Array::empty(layout.get()));
  Ref<Storage> storage = new Storage(data, layout->bytes(), owner.ptr());
  storage->read_only = read_only;
  return make_tensor({storage, layout});
}

py::array to_numpy(const Ref<Tensor>& tensor, const py::dtype& dtype) {
  const Array array = tensor->array;
  const Geometry& geometry = array.layout->geometry;
  if (array.layout->device) throw py::type_error("numpy: the tensor is on a GPU; use tensor.cpu().numpy()");
  if (dtype.itemsize() != item_size(geometry.dtype)) throw py::type_error("the dtypes differ in size");
  std::vector<py::ssize_t> sizes(geometry.sizes, geometry.sizes + geometry.rank), strides;
  for (int dim = 0; dim < geometry.rank; ++dim) strides.push_back(geometry.strides[dim] * dtype.itemsize());
  char* data = array.data();
  const py::capsule keeper(new Export(array.storage), [](void* pointer) { delete static_cast<Export*>(pointer); });
  py::array result(dtype, sizes, strides, data, keeper);
  if (array.storage->read_only) result.attr("setflags")(false);
  return result;
}

Ref<Tensor> from_numpy(const py::array& array, int code) {
  if (code < 0 || code >= kDTypes || array.itemsize() != item_size(static_cast<DType>(code))) {
    throw py::type_error("the dtypes differ in size");
  }
  Geometry geometry{static_cast<DType>(code)};
  for (int dim = 0; dim < array.ndim(); ++dim) {
    const bool walked = array.shape(dim) > 1 && array.size() > 0;
    if (walked && array.strides(dim) % array.itemsize()) {
      throw py::value_error("the array's strides are not multiples of its element size; pass a copy");
    }
    const int64_t stride = array.strides(dim) / array.itemsize();
    append_dimension(geometry, array.shape(dim), walked ? stride : std::abs(stride));
  }
  return borrow(static_cast<char*>(const_cast<void*>(array.data())), geometry, !array.writeable(), array);
}

template <class Managed>
py::object export_as(const Array& array) {
  struct Holder {
    Managed managed;
    Ref<Layout> layout;
    Export guard;
  };
  Geometry& geometry = array.layout->geometry;
  const uint8_t code = kTypeCodes[static_cast<int>(geometry.dtype)], bits = 8 * item_size(geometry.dtype);
  Managed managed{};
  const int32_t device = array.layout->device, type = device ? kCudaDevice : kHostDevice;
  managed.tensor = {array.data(), type, std::max(device - 1, 0), geometry.rank,    code,
                    bits,         1,    geometry.sizes,          geometry.strides, 0};
  if constexpr (std::is_same_v<Managed, Versioned>) {
    managed.flags = array.storage->read_only ? kReadOnlyFlag : 0;
  } else if (array.storage->read_only) {
    throw py::buffer_error("read-only memory needs a consumer of DLPack 1.0 or later");
  }
  managed.deleter = [](Managed* self) {
    if (!Py_IsInitialized()) return;
    py::gil_scoped_acquire lock;
    delete static_cast<Holder*>(self->context);
  };
  auto* holder = new Holder{managed, array.layout, Export(array.storage)};
  holder->managed.context = holder;
  return given(checked(PyCapsule_New(&holder->managed, Managed::kName, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, Managed::kName)) return;  // a consumer has taken it
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
    unused->deleter(unused);
  })));
}

template <class Managed>
Ref<Tensor> import_as(PyObject* capsule, const py::function& open_gpu) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  bool read_only = false;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != 1) throw py::buffer_error("from_dlpack: only version 1 of DLPack is supported");
    read_only = managed->flags & kReadOnlyFlag;
  }
  const Description& source = managed->tensor;
  const int device = source.device_type == kCudaDevice ? open_gpu(source.device_id).cast<int>() : 0;
  if (!device && source.device_type != kHostDevice && source.device_type != kPinnedHostDevice) {
    throw py::buffer_error("from_dlpack: the memory is neither on the CPU nor on a CUDA GPU");
  }
  int code = 0;
  while (code < kDTypes && (kTypeCodes[code] != source.code || 8 * item_size(DType(code)) != source.bits)) ++code;
  if (code == kDTypes || source.lanes != 1) throw py::buffer_error("from_dlpack: the dtype is not supported");
  Geometry geometry{static_cast<DType>(code)};
  for (int dim = 0; dim < source.rank; ++dim) {
    append_dimension(geometry, source.sizes[dim], source.strides ? source.strides[dim] : 0);
  }
  if (!source.strides) set_contiguous_strides(geometry);

  PyCapsule_SetName(capsule, Managed::kUsedName);
  const py::capsule owner(managed, [](void* pointer) {
    auto* taken = static_cast<Managed*>(pointer);
    if (taken->deleter) taken->deleter(taken);
  });
  return borrow(static_cast<char*>(source.data) + source.byte_offset, geometry, read_only, owner, device);
}

}  // namespace

void bind_exchange(py::module_& module) {
  module.def("to_numpy", to_numpy);
  module.def("from_numpy", from_numpy);
  module.def("to_dlpack", [](const Ref<Tensor>& tensor, bool versioned) {
    return versioned ? export_as<Versioned>(tensor->array) : export_as<Unversioned>(tensor->array);
  });
  module.def("from_dlpack", [](const py::handle& capsule, const py::function& open_gpu) {
    if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName)) return import_as<Versioned>(capsule.ptr(), open_gpu);
    if (PyCapsule_IsValid(capsule.ptr(), Unversioned::kName)) return import_as<Unversioned>(capsule.ptr(), open_gpu);
    throw py::type_error("from_dlpack: expected an array that supports DLPack, or a capsule not used before");
  });
}

}  // namespace wherry
