// What wherry/cuda hands to the runtime, and reads back.
#include "runtime/gpu.h"

#include "bindings/casters.h"

namespace wherry {
namespace {

int checked_device(int device) {
  if (device < 1 || device >= gpu::kMaxDevices) throw py::value_error("too many GPUs; set CUDA_VISIBLE_DEVICES");
  return device;
}

template <class Pointer>
void assign(Pointer& pointer, uintptr_t address) {
  pointer = reinterpret_cast<Pointer>(address);
}

}  // namespace

void bind_gpu(py::module_& module) {
  // Never destroyed: storages point at their pool.
  py::class_<gpu::Pool, std::unique_ptr<gpu::Pool, py::nodelete>>(module, "Pool")
      .def(py::init(
          [](int device, const py::function& grow) { return new gpu::Pool{checked_device(device), held(grow)}; }))
      .def("remove_idle", [](gpu::Pool& pool) {
        std::vector<std::pair<uintptr_t, size_t>> idle;
        for (Heap& heap : pool.heaps) {
          while (auto one = heap.remove_idle()) idle.emplace_back(reinterpret_cast<uintptr_t>(one->first), one->second);
        }
        return idle;
      });
  module.attr("GPU_KERNEL") = reinterpret_cast<uintptr_t>(gpu::run);
  module.def("gpu_set_driver", [](uintptr_t set_context, uintptr_t copy, uintptr_t launch, const py::function& refuse) {
    assign(gpu::driver.set_context, set_context), assign(gpu::driver.copy, copy), assign(gpu::driver.launch, launch);
    gpu::driver.refuse = held(refuse);
  });
  module.def("gpu_open", [](gpu::Pool* pool, uintptr_t context) {
    gpu::devices[pool->device] = {reinterpret_cast<void*>(context), pool};
  });
  module.def("gpu_set_queue", [](gpu::Pool* pool, uintptr_t stream) {
    gpu::queues[pool->device] = {reinterpret_cast<void*>(stream), pool};
    ++gpu::era;
  });
  module.def("gpu_forget_copies", [] { ++gpu::era; });
  module.def("gpu_usage", [](int device, bool reset_peak) {
    Usage& usage = gpu::devices[checked_device(device)].usage;
    if (reset_peak) usage.peak = usage.allocated;
    return std::pair(usage.allocated, usage.peak);
  });
  module.def("outdated_copy", [](const Ref<Tensor>& tensor) {
    const Array& array = tensor->array;
    const PreparedCopy* known = array.storage->prepared.get();
    const bool fits = known && known->offset == array.offset && known->layout->span == array.layout->span;
    return fits && (known->version != array.storage->version || known->era != gpu::era) ? known->layout : Ref<Layout>();
  });
  module.def("renew_copy", [](const Ref<Tensor>& tensor, const Ref<Tensor>& copy) {
    Storage& storage = *tensor->array.storage;
    PreparedCopy* known = storage.prepared.get();
    if (!known || known->layout.get() != copy->array.layout.get()) return;
    known->version = storage.version, known->era = gpu::era, known->copy = copy->array.storage;
  });
  module.def("keep_with_storage", [](const Ref<Tensor>& tensor, const py::object& companion) {
    tensor->array.storage->companion = held(companion);
  });
  module.def("kept_with_storage", [](const Ref<Tensor>& tensor) {
    return given(Object::adopt(new_reference_or_none(tensor->array.storage->companion)));
  });
}

}  // namespace wherry
