#include "dispatch/plan.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "dispatch/dispatch.h"
#include "runtime/gil.h"
#include "runtime/registry.h"

namespace wherry {
namespace {

constexpr size_t kPlansPerOp = 2048;
constexpr int64_t kSlowElements = 1 << 15;
constexpr const char* kCapsuleName = "wherry.Plan";

Operand operand_of(const Array& array) { return {array.data(), &array.layout->geometry}; }

Operand operand_of(const Input& input) {
  if (input.array.storage) return operand_of(input.array);
  if (!input.array.layout) return {};
  return {const_cast<char*>(reinterpret_cast<const char*>(&input.number)), &input.array.layout->geometry};
}

// Lets other Python threads run, and keeps them from releasing the memory under the kernel.
void launch(const Plan& plan, const Call& call, const Arguments& arguments) {
  if (!plan.slow) return plan.kernel(call);
  const InUse in_use([&](auto visit) {
    for (const Input& input : arguments.inputs) visit(input.array.storage);
  });
  const WithoutGil unlocked;
  plan.kernel(call);
}

Array run_step(const Plan::Step& step, const Array& source, Operand operand) {
  Array result = Array::empty(step.plan->outputs[0].layout.get());
  const Operand operands[] = {operand, operand_of(result)};
  const InUse in_use([&](auto visit) { visit(source.storage); });
  std::optional<WithoutGil> unlocked;
  if (step.plan->slow) unlocked.emplace();
  step.plan->kernel({operands, 2, step.plan->settings.data(), nullptr});
  unlocked.reset();
  return result;
}

Array stage(const Plan::Step& step, const Arguments& arguments) {
  const Input& input = arguments.inputs[step.input];
  if (!step.kept) return run_step(step, input.array, operand_of(input));
  return {prepared_copy(step, input.array, true), step.plan->outputs[0].layout};
}

// Copies the inputs that a write to `target` would change before they are read.
void separate_from(const Array& target, bool pointwise, Arguments& arguments) {
  const char *first = target.data(), *last = first + target.layout->bytes();
  for (Input& input : arguments.inputs) {
    Array& array = input.array;
    if (!array.storage || &array == &target) continue;
    const char* data = array.data();
    const bool in_step = pointwise && data == first && array.layout.get() == target.layout.get();
    if (in_step || data >= last || data + array.layout->bytes() <= first) continue;
    Array copy = Array::empty(array.layout.get());
    if (const int device = array.layout->device) {
      gpu::copy(device, copy.data(), data, array.layout->bytes());
    } else {
      std::memcpy(copy.data(), data, array.layout->bytes());
    }
    array = std::move(copy);
  }
}

void count_writes(const Arguments& arguments) {
  for (const Input& input : arguments.inputs) {
    if (input.tensor && arguments.op.parameters[input.parameter].mutated)
      count_write(*input.array.storage, arguments.op.name);
  }
}

Object run_kernel(const Plan& plan, Arguments& arguments) {
  std::pmr::vector<Object> results(arguments.memory());
  std::pmr::vector<Operand> operands(arguments.memory());
  results.reserve(plan.outputs.size());
  operands.reserve(arguments.inputs.size() + plan.outputs.size());
  for (const Plan::Output& output : plan.outputs) {
    if (output.input >= 0) {
      separate_from(arguments.inputs[output.input].array, plan.pointwise, arguments);
      results.push_back(arguments.inputs[output.input].object);
    } else if (output.layout) {
      results.push_back(Object::adopt(as_object(make_tensor(Array::empty(output.layout.get())).release())));
    } else {
      results.push_back(Py_None);
    }
  }
  const Ref<Storage> prepared =
      plan.preparation.plan ? prepared_copy(plan.preparation, arguments.inputs[plan.preparation.input].array, false)
                            : Ref<Storage>();

  for (const Input& input : arguments.inputs) operands.push_back(operand_of(input));
  for (size_t i = 0; i < results.size(); ++i) {
    const Plan::Output& output = plan.outputs[i];
    operands.push_back(output.input >= 0 ? operands[output.input]
                       : output.layout   ? operand_of(reinterpret_cast<Tensor*>(results[i].get())->array)
                                         : Operand{});
  }
  count_writes(arguments);
  const int count = operands.size();
  launch(plan, {operands.data(), count, plan.settings.data(), prepared ? prepared->data : nullptr}, arguments);

  if (results.size() <= 1) return results.empty() ? Object(Py_None) : std::move(results[0]);
  Object tuple = checked(PyTuple_New(results.size()));
  for (size_t i = 0; i < results.size(); ++i) PyTuple_SET_ITEM(tuple.get(), i, results[i].release());
  return tuple;
}

Object run_view(const Plan& plan, Arguments& arguments) {
  const Input& source = arguments.inputs[0];
  Array array = source.array.view(plan.outputs[0].layout.get(), plan.shift);
  const bool has_base = plan.staging.empty() && arguments.op.differentiable_outputs;
  Ref<Tensor> view = has_base ? make_view(*source.tensor, std::move(array)) : make_tensor(std::move(array));
  return Object::adopt(as_object(view.release()));
}

Plan* lower(const Object& planned, const Arguments& arguments) {
  if (planned.get() == Py_None) return new Plan;
  const Object operands = checked(PyTuple_New(arguments.inputs.size()));
  for (size_t i = 0; i < arguments.inputs.size(); ++i) {
    PyTuple_SET_ITEM(operands.get(), i, new_reference_or_none(arguments.inputs[i].array.layout));
  }
  const Object name = checked(PyUnicode_FromString(arguments.op.name.c_str()));
  return new Plan(*plan_from_capsule(call(registry.lower, name.get(), planned.get(), operands.get()).get()));
}

}  // namespace

// A weight that training rewrites at every step is never asked for twice at one version, so it gets no copy unless
// the kernel needs one.
Ref<Storage> prepared_copy(const Plan::Step& step, const Array& source, bool needed) {
  Storage& storage = *source.storage;
  if (storage.written_unseen()) return needed ? run_step(step, source, operand_of(source)).storage : Ref<Storage>();
  const uint64_t era = storage.pool ? gpu::era : 0;
  auto is_current = [&] {
    const PreparedCopy* known = storage.prepared.get();
    return known && known->version == storage.version && known->offset == source.offset && known->era == era &&
           known->kernel == step.plan->kernel && known->settings == step.plan->settings;
  };
  if (!is_current()) {
    storage.prepared.reset(new PreparedCopy{storage.version, source.offset, step.plan->kernel, step.plan->settings, era,
                                            step.plan->outputs[0].layout});
    if (!needed) return {};
  }
  if (storage.prepared->copy) return storage.prepared->copy;
  Ref<Storage> copy = run_step(step, source, operand_of(source)).storage;
  if (is_current()) storage.prepared->copy = copy;
  return copy;
}

void count_write(Storage& storage, const std::string& writer) {
  if (storage.original) fail(PyExc_RuntimeError, writer + ": this view had to be a read-only copy; use reshape");
  if (storage.read_only) fail(PyExc_RuntimeError, writer + ": the tensor's memory is read-only");
  ++storage.version;
  if (storage.prepared) storage.prepared->copy = {};
}

Plan* plan_from_capsule(PyObject* capsule) {
  auto* plan = static_cast<Ref<Plan>*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  if (!plan) throw PythonError{};
  return plan->get();
}

Object plan_to_capsule(Ref<Plan> plan) {
  return checked(PyCapsule_New(new Ref<Plan>(std::move(plan)), kCapsuleName, [](PyObject* capsule) {
    delete static_cast<Ref<Plan>*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  }));
}

Ref<Plan> find_plan(Declaration& op, const Arguments& arguments) {
  uint64_t hash = 0;
  for (uint64_t word : arguments.key) hash = hash_step(hash, word);
  if (auto known = op.plans.find(hash); known != op.plans.end()) {
    const auto& key = known->second->key;
    if (std::equal(key.begin(), key.end(), arguments.key.begin(), arguments.key.end())) return known->second;
  }

  Object layouts = arguments.for_rule();
  const Object planned = checked(PyObject_Call(op.rule.get(), layouts.get(), nullptr));
  Ref<Plan> plan = lower(planned, arguments);
  plan->references = 1;
  plan->key.assign(arguments.key.begin(), arguments.key.end());
  plan->key_owners = std::move(layouts);
  for (const Input& input : arguments.inputs) {
    plan->slow |= input.array.layout && input.array.layout->geometry.numel >= kSlowElements;
  }
  for (const Plan::Output& output : plan->outputs) {
    plan->slow |= output.layout && output.layout->geometry.numel >= kSlowElements;
  }
  plan->slow &= plan->kernel != gpu::run;  // which only queues work
  for (const Plan::Step& step : plan->staging) step.plan->slow = plan->slow && step.plan->kernel != gpu::run;
  if (op.plans.size() >= kPlansPerOp) std::exchange(op.plans, {});
  return op.plans[hash] = plan;
}

Object execute(const Plan& plan, Arguments& arguments) {
  if (plan.kind == Plan::Library) {
    count_writes(arguments);
    const ModeGuard guard({false, nullptr, nullptr});
    return checked(PyObject_Vectorcall(plan.function.get(), arguments.bound, arguments.op.parameters.size(), nullptr));
  }
  for (const Plan::Step& step : plan.staging) arguments.inputs[step.input].array = stage(step, arguments);
  return plan.kind == Plan::View ? run_view(plan, arguments) : run_kernel(plan, arguments);
}

}  // namespace wherry
