// The extension module: its types, the modes, the backward pass and the CPU's resources.
#include <dlfcn.h>

#include "bindings/casters.h"
#include "dispatch/dispatch.h"
#include "dispatch/engine.h"
#include "runtime/pool.h"
#include "runtime/registry.h"

namespace wherry {
namespace {

// From the slowest to the fastest. The compiler's checks include the operating system's support.
std::vector<std::string> instruction_sets() {
#if defined(__x86_64__)
  std::vector<std::string> sets{"baseline"};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back("avx2");
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return sets;
  }
  sets.push_back("avx512");
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni")) sets.push_back("avx512_bf16");
  return sets;
#elif defined(__aarch64__)
  return {"neon"};
#else
  return {"baseline"};
#endif
}

uintptr_t find_symbol(uintptr_t library, const std::string& name) {
  void* address = dlsym(reinterpret_cast<void*>(library), ("wherry_" + name).c_str());
  if (!address) fail(PyExc_LookupError, "no CPU kernel is named " + name);
  return reinterpret_cast<uintptr_t>(address);
}

uintptr_t load_kernels(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) fail(PyExc_ImportError, dlerror());
  const auto library = reinterpret_cast<uintptr_t>(handle);
  *reinterpret_cast<Host*>(find_symbol(library, "host")) = {pool::parallel, pool::threads};
  return library;
}

void bind_cpu(py::module_& module) {
  module.def("instruction_sets", instruction_sets);
  module.def("load_kernels", load_kernels);
  module.def("find_symbol", find_symbol);
  module.def("threads", pool::threads);
  module.def("set_threads", pool::set_threads);
  module.def("empty_cache", allocator::empty_cache);
  module.def("memory_usage", [] {
    const Usage usage = allocator::usage();
    return std::tuple(usage.allocated, usage.peak, allocator::reserved());
  });
}

// The swap keeps an object alive for as long as it is the mode.
py::object swap_mode(PyObject*& mode, const py::object& value) {
  PyObject* previous = std::exchange(mode, held(value).release());
  return previous ? py::reinterpret_steal<py::object>(previous) : py::none();
}

void bind_modes(py::module_& module) {
  module.def("is_grad_enabled", [] { return modes.grad; });
  module.def("swap_grad_mode", [](bool enabled) { return std::exchange(modes.grad, enabled); });
  module.def("autocast_dtype", [] { return given(modes.autocast ? modes.autocast : Py_None); });
  module.def("swap_autocast", [](const std::optional<py::tuple>& dtypes) {
    if (dtypes && dtypes->size() != 2) throw py::value_error("autocast has a dtype for the CPU and one for GPUs");
    return swap_mode(modes.autocast, dtypes ? py::object(*dtypes) : py::none());
  });
  module.def("swap_observer", [](const py::object& trace) { return swap_mode(observer, trace); });
  module.def("swap_tracer", [](const py::object& tracer) { return swap_mode(modes.tracer, tracer); });
}

template <size_t size>
void fill(Object (&table)[size], const std::vector<py::object>& objects) {
  if (objects.size() > size) throw py::value_error("too many entries");
  for (size_t i = 0; i < objects.size(); ++i) table[i] = held(objects[i]);
}

void bind_registry(py::module_& module) {
  module.def("register_dtypes", [](const std::vector<py::object>& dtypes, const py::type& size_type) {
    fill(registry.dtypes, dtypes);
    registry.size_type = held(size_type);
  });
  module.def("register_tensor", [](const py::kwargs& parts) {
    registry.tensor_type = held(parts["type"]);
    fill(registry.operators, parts["operators"].cast<std::vector<py::object>>());
    fill(registry.in_place_operators, parts["in_place_operators"].cast<std::vector<py::object>>());
    registry.index = held(parts["index"]);
    registry.get_item = held(parts["get_item"]);
    registry.restride = held(parts["restride"]);
    registry.conform = held(parts["conform"]);
    registry.lower = held(parts["lower"]);
    registry.copy_like = held(parts["copy_like"]);
  });
}

void bind_tape(py::module_& module) {
  module.def("backward", backward);
  module.def("differentiating", differentiating);
  module.def("after_backward", [](const py::function& callback) { after_backward(held(callback)); });
  module.def("attach", [](const Ref<Op>& op, const py::tuple& arguments, const py::object& result) {
    if (arguments.size() != op->declaration->parameters.size()) throw py::type_error("give every argument");
    attach(*op, &PyTuple_GET_ITEM(arguments.ptr(), 0), result.ptr());
  });
  module.def("keep_recipe",
             [](const Ref<Tensor>& result, const py::function& recipe) { keep_recipe(*result, held(recipe)); });
  module.def("origin", [](const Ref<Tensor>& tensor) {
    refresh(*tensor);
    return tensor->edge.node ? tensor->edge.node->op : Ref<Op>();
  });
}

}  // namespace
}  // namespace wherry

PYBIND11_MODULE(_native, module) {
  using namespace wherry;
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const PythonError&) {
      // Python's indicator is set already.
    }
  });
  create_layout_type();
  create_tensor_type();
  create_op_type();
  module.attr("Layout") = py::handle(as_object(layout_type));
  module.attr("TensorBase") = py::handle(as_object(tensor_base_type));
  module.attr("OpBase") = py::handle(as_object(op_type));
  bind_cpu(module);
  bind_modes(module);
  bind_registry(module);
  bind_tape(module);
  bind_ops(module);
  bind_exchange(module);
  bind_compiler(module);
  bind_gpu(module);
}
