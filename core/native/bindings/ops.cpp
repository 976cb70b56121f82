// What declares an op, and what its rule builds plans from.
#include "bindings/casters.h"
#include "dispatch/plan.h"
#include "runtime/nest.h"

namespace wherry {
namespace {

using ParameterRow = std::tuple<py::str, int, py::tuple, bool>;  // name, role, its default if any, mutated
using StepRow = std::tuple<int, py::object, bool>;               // as Plan::Step

void declare(const Ref<Op>& op, const std::string& name, const std::vector<ParameterRow>& parameters, size_t positional,
             const py::function& rule, int differentiable_outputs) {
  if (parameters.size() > kMaxParameters) throw py::value_error(name + ": too many parameters");
  Declaration& declaration = *op->declaration;
  declaration.name = name;
  for (const auto& [label, role, fallback, mutated] : parameters) {
    const Object value = fallback.empty() ? nullptr : fallback[0].ptr();
    declaration.parameters.push_back({label.ptr(), static_cast<Role>(role), value, mutated});
  }
  declaration.positional = positional;
  declaration.rule = held(rule);
  declaration.differentiable_outputs = differentiable_outputs;
}

void add_derivative(const Ref<Op>& op, const py::function& function, std::vector<int> targets,
                    const std::vector<std::pair<int, int>>& sources) {
  if (sources.size() > kMaxParameters) throw py::value_error("a derivative has too many parameters");
  Derivative derivative{held(function), std::move(targets)};
  for (auto [kind, index] : sources) derivative.sources.push_back({static_cast<Source::Kind>(kind), index});
  op->declaration->derivatives.push_back(std::move(derivative));
}

Plan::Step make_step(const StepRow& row) {
  const auto& [input, plan, kept] = row;
  return {input, plan_from_capsule(plan.ptr()), kept};
}

Ref<Plan> make_plan(Plan::Kind kind, const py::sequence& outputs, const std::vector<StepRow>& staging) {
  Ref<Plan> plan = new Plan;
  plan->kind = kind;
  for (py::handle output : outputs) {
    Plan::Output& entry = plan->outputs.emplace_back();
    if (PyLong_Check(output.ptr())) {
      entry.input = output.cast<int>();
    } else if (!output.is_none()) {
      entry.layout = as_layout(output.ptr());
    }
  }
  for (const StepRow& row : staging) plan->staging.push_back(make_step(row));
  return plan;
}

py::object kernel_plan(uintptr_t kernel, const py::sequence& outputs, std::vector<int64_t> settings,
                       const std::vector<StepRow>& staging, const std::optional<StepRow>& preparation, bool pointwise,
                       const py::object& owner) {
  Ref<Plan> plan = make_plan(Plan::Native, outputs, staging);
  plan->kernel = reinterpret_cast<Kernel>(kernel);
  plan->pointwise = pointwise;
  plan->settings = std::move(settings);
  if (preparation) plan->preparation = make_step(*preparation);
  plan->function = held(owner);
  return given(plan_to_capsule(plan));
}

py::object view_plan(const py::object& layout, int64_t shift, const std::vector<StepRow>& staging) {
  Ref<Plan> plan = make_plan(Plan::View, py::make_tuple(layout), staging);
  plan->shift = shift;
  return given(plan_to_capsule(plan));
}

py::object library_plan(const py::function& function, const py::sequence& outputs) {
  Ref<Plan> plan = make_plan(Plan::Library, outputs, {});
  plan->function = held(function);
  return given(plan_to_capsule(plan));
}

}  // namespace

void bind_ops(py::module_& module) {
  module.def("declare", declare);
  module.def("add_derivative", add_derivative);
  module.def("set_plain", [](const Ref<Op>& op, const py::function& f) { op->declaration->plain = held(f); });
  module.def("set_recorded", [](const Ref<Op>& op, const py::function& f) { op->declaration->recorded = held(f); });
  module.def("set_autocast", [](const Ref<Op>& op, const py::function& f) { op->declaration->autocast = held(f); });
  module.def("forget_plans", [](const Ref<Op>& op) { return std::exchange(op->declaration->plans, {}).size(); });
  module.def("kernel_plan", kernel_plan);
  module.def("view_plan", view_plan);
  module.def("library_plan", library_plan);
  module.def("loop_nest", [](const std::vector<Ref<Layout>>& layouts) {
    std::vector<Layout*> pointers;
    for (const auto& layout : layouts) pointers.push_back(layout.get());
    if (pointers.empty()) throw py::value_error("a loop needs an output");
    return loop_nest(pointers);
  });
  module.def("basic_index", [](const Ref<Layout>& source, const py::handle& key) {
    const auto window = basic_index(*source, key.ptr());
    if (!window) throw py::type_error("a basic index holds only integers, slices, None and ...");
    return std::pair(window->layout, window->shift);
  });
}

}  // namespace wherry
