// What wherry/compiler needs: placeholders to trace with, and programs.
#include "bindings/casters.h"
#include "dispatch/compiled.h"
#include "dispatch/dispatch.h"
#include "dispatch/engine.h"
#include "runtime/gil.h"

namespace wherry {
namespace {

using PlaceRow = std::tuple<int, int64_t, Ref<Layout>>;
using StepRow = std::tuple<py::object, std::vector<int64_t>, std::vector<std::optional<PlaceRow>>, int>;
using KeptRow = std::tuple<uintptr_t, std::vector<int64_t>, Ref<Layout>, PlaceRow>;
using Layouts = std::vector<Ref<Layout>>;

Program& program_of(const py::handle& object) {
  if (Py_TYPE(object.ptr()) != program_type) throw py::type_error("expected a program");
  return reinterpret_cast<ProgramObject*>(object.ptr())->program;
}

// In the rows, the constants have the slots after the kept copies.
void define(const py::handle& self, Layouts inputs, std::vector<int> written, Layouts outputs, int64_t arena,
            const Tensors& constants, const std::vector<KeptRow>& kept, const std::vector<StepRow>& steps,
            const std::vector<py::object>& owned, bool slow, bool alone) {
  Program& program = program_of(self) = {std::move(inputs), std::move(outputs), std::move(written), arena};
  program.slow = slow, program.alone = alone;
  std::vector<int64_t> sizes;
  for (const Layouts* layouts : {&program.inputs, &program.outputs}) {
    for (const auto& layout : *layouts) sizes.push_back(layout->bytes());
  }
  sizes.resize(sizes.size() + 1 + kept.size(), arena);
  const int null_slot = sizes.size();
  for (const auto& constant : constants) {
    sizes.push_back(constant->array.layout->bytes());
    program.owned.push_back(as_object(constant.get()));
  }
  for (const py::object& object : owned) program.owned.push_back(held(object));

  auto resolved = [&](int slot, int64_t offset, const Ref<Layout>& layout) -> Program::Place {
    if (layout && layout->span && (offset < 0 || offset + layout->bytes() > sizes.at(slot))) {
      throw py::value_error("a step reaches outside its memory");
    }
    if (slot < null_slot) return {slot < 0 ? null_slot : slot, offset, layout};
    return {null_slot, reinterpret_cast<int64_t>(constants.at(slot - null_slot)->array.data()) + offset, layout};
  };
  for (const auto& [kernel, settings, layout, source] : kept) {
    Ref<Plan> plan = new Plan;
    plan->kernel = reinterpret_cast<Kernel>(kernel), plan->settings = settings, plan->outputs = {{layout}};
    program.kept.push_back({{0, plan, true}, std::apply(resolved, source)});
  }
  for (const auto& [function, settings, places, prepared] : steps) {
    const bool is_python = !PyLong_Check(function.ptr());
    Program::Step step{is_python ? call_python : reinterpret_cast<Kernel>(function.cast<uintptr_t>()), settings};
    for (const auto& place : places)
      step.operands.push_back(place ? std::apply(resolved, *place) : resolved(-1, 0, {}));
    step.prepared = resolved(prepared, 0, {});
    if (is_python) {
      step.settings = {reinterpret_cast<int64_t>(program.owned.emplace_back(held(function)).get())};
      for (const auto& place : step.operands) step.settings.push_back(reinterpret_cast<int64_t>(place.layout.get()));
    }
    program.most_operands = std::max(program.most_operands, places.size());
    program.steps.push_back(std::move(step));
  }
}

// A program with its memory: a tensor for each input, each output and the arena.
class Bound {
 public:
  Bound(const py::handle& program, const Tensors& tensors) : owner_(held(program)), program_(program_of(program)) {
    if (static_cast<int>(tensors.size()) != program_.arena_slot() + 1) throw py::value_error("give every slot");
    for (const auto& tensor : tensors) slots_.push_back(arrays_.emplace_back(tensor->array).data());
    slots_.resize(program_.null_slot() + 1);
  }

  void run(double* seconds) const {
    if (!program_.slow) return program_.run(slots_.data(), seconds);
    const WithoutGil unlocked;
    program_.run(slots_.data(), seconds);
  }

 private:
  const Object owner_;
  const Program& program_;
  std::vector<Array> arrays_;
  std::vector<char*> slots_;
};

// A function of no arguments, on CPython's own calling convention, which takes a tenth of the time of pybind11's.
py::object bind(const py::handle& program, const Tensors& tensors) {
  static PyMethodDef compute{"compute",
                             [](PyObject* capsule, PyObject*) {
                               return guarded([&] {
                                 static_cast<Bound*>(PyCapsule_GetPointer(capsule, nullptr))->run(nullptr);
                                 return Py_NewRef(Py_None);
                               });
                             },
                             METH_NOARGS, "Computes the outputs from the inputs."};
  const py::capsule bound(new Bound(program, tensors), [](void* pointer) { delete static_cast<Bound*>(pointer); });
  return given(checked(PyCFunction_New(&compute, bound.ptr())));
}

void bind_programs(py::module_& module) {
  create_compiled_types();
  const py::handle type = as_object(program_type);
  module.attr("Program") = type;
  module.attr("JittedBase") = py::handle(as_object(jitted_type));
  module.attr("call_kernel") = reinterpret_cast<uintptr_t>(call_program);
  module.attr("loop_kernel") = reinterpret_cast<uintptr_t>(loop_program);
  auto method = [&](const char* name, auto function) {
    type.attr(name) = py::cpp_function(function, py::is_method(type));
  };
  method("define", define);
  method("bind", bind);
  method("address", [](const py::handle& self) { return reinterpret_cast<uintptr_t>(&program_of(self)); });
  method("time_steps", [](const py::handle& self, const Tensors& tensors) {
    std::vector<double> seconds(program_of(self).steps.size());
    Bound(self, tensors).run(seconds.data());
    return seconds;
  });
}

// Calls a function, and adds to `codes` the id of the code of every Python function that runs meanwhile in this thread.
py::object call_noting_code(const py::function& function, const py::set& codes) {
  struct Restore {
    Py_tracefunc profiler;
    Object state;
    ~Restore() { PyEval_SetProfile(profiler, state.get()); }
  } const restore{PyThreadState_Get()->c_profilefunc, PyThreadState_Get()->c_profileobj};
  PyEval_SetProfile(
      [](PyObject* noted, PyFrameObject* frame, int event, PyObject*) {
        if (event != PyTrace_CALL) return 0;
        const Object code = Object::adopt(as_object(PyFrame_GetCode(frame)));
        const Object address = Object::adopt(PyLong_FromVoidPtr(code.get()));  // a code object is slow to hash
        return address ? PySet_Add(noted, address.get()) : -1;
      },
      codes.ptr());
  return function();
}

void bind_tracing(py::module_& module) {
  static PyMethodDef current[] = {
      {"observer", [](PyObject*, PyObject*) { return Py_NewRef(modes.tracer && observer ? observer : Py_None); },
       METH_NOARGS},
      {"is_tracing", [](PyObject*, PyObject*) { return PyBool_FromLong(modes.tracer != nullptr); }, METH_NOARGS},
      {}};
  PyModule_AddFunctions(module.ptr(), current);
  module.def("number_layout", [](int code) { return Ref<Layout>(number_layout(static_cast<DType>(code % kDTypes))); });
  module.def("placeholder", [](const Ref<Layout>& layout, const py::object& owner) {
    return make_tensor({new Storage(nullptr, layout->bytes(), held(owner)), layout});
  });
  module.def("window", [](const Ref<Tensor>& tensor, const Ref<Layout>& layout, int64_t shift) {
    return make_tensor(tensor->array.view(layout.get(), shift));
  });
  module.def("memory_of", [](const Ref<Tensor>& tensor) {
    const auto& [storage, layout, offset] = tensor->array;
    return std::tuple(given(is_placeholder(*storage) ? storage->owner : Py_None),
                      reinterpret_cast<uintptr_t>(storage.get()), offset * item_size(layout->geometry.dtype));
  });
  module.def("count_write", [](const Ref<Tensor>& tensor) { count_write(*tensor->array.storage, "a write"); });
  module.def("set_version",
             [](const Ref<Tensor>& tensor, uint64_t version) { tensor->array.storage->version = version; });
  module.def("call_noting_code", call_noting_code);
  module.def("reaches_other_leaves", reaches_other_leaves);
}

}  // namespace

void bind_compiler(py::module_& module) {
  bind_programs(module);
  bind_tracing(module);
}

}  // namespace wherry
