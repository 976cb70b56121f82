#include "dispatch/tape.h"

#include <algorithm>

#include "dispatch/arguments.h"
#include "dispatch/dispatch.h"
#include "runtime/registry.h"

namespace wherry {
namespace {

uint64_t nodes_made = 0;

void save(Slot& slot, const Tensor& tensor) {
  slot.array = tensor.array;
  slot.version = tensor.array.storage->version;
  if (!slot.edge.node) return;
  const Slot& source = slot.edge.node->output(slot.edge.output);
  if (!source.recipe || source.version != slot.version || !same_shape(*source.array.layout, *slot.array.layout)) return;
  slot.recipe = source.recipe, slot.array.storage = {};
}

// The one tensor, or the items of a tuple.
struct Results {
  explicit Results(PyObject* result) : result(result) {}
  PyObject* const* begin() const { return PyTuple_Check(result) ? &PyTuple_GET_ITEM(result, 0) : &result; }
  PyObject* const* end() const { return begin() + (PyTuple_Check(result) ? PyTuple_GET_SIZE(result) : 1); }

  PyObject* const result;
};

struct Wanted {
  uint64_t arguments = 0, outputs = 0;  // a bit each
};

// What the derivatives that will run are going to read.
Wanted wanted_by(const Declaration& op, uint64_t needed) {
  Wanted wanted;
  uint64_t covered = 0;
  for (const Derivative& derivative : op.derivatives) {
    uint64_t targets = 0;
    for (int target : derivative.targets) targets |= uint64_t{1} << target;
    covered |= targets;
    if (!(targets & needed)) continue;
    for (const Source& source : derivative.sources) {
      if (source.kind == Source::Argument) wanted.arguments |= uint64_t{1} << source.index;
      if (source.kind == Source::Output) wanted.outputs |= uint64_t{1} << source.index;
    }
  }
  if (const uint64_t missing = needed & ~covered) {
    const char* name = PyUnicode_AsUTF8(op.parameters[__builtin_ctzll(missing)].name.get());
    fail(PyExc_RuntimeError, op.name + ": has no derivative for '" + name + "', which requires grad");
  }
  return wanted;
}

}  // namespace

Node::Node() : sequence(++nodes_made) {}

void destroy(Node* node) {
  if (node->leaf) {
    Node*& accumulator = reinterpret_cast<Tensor*>(node->leaf.get())->accumulator;
    if (accumulator == node) accumulator = nullptr;
  }
  destroy_in_turn(node);
}

Edge gradient_edge(Tensor& tensor) {
  if (tensor.edge.node || !tensor.requires_grad) return tensor.edge;
  if (tensor.accumulator && tensor.accumulator->output(0).array.layout.get() == tensor.array.layout.get()) {
    return {tensor.accumulator};
  }
  Ref<Node> node = new Node;
  node->leaf = as_object(&tensor);
  node->slots.emplace_back().array.layout = tensor.array.layout;
  tensor.accumulator = node.get();
  return {std::move(node)};
}

void record(Op& op, const Arguments& arguments, PyObject* result) {
  const Declaration& declaration = *op.declaration;
  const Results results(result);
  PyObject* const* outputs = results.begin();
  const int count = results.end() - outputs;
  auto has_gradient = [&](int index) {
    Tensor* tensor = as_tensor(outputs[index]);
    return index < declaration.differentiable_outputs && tensor &&
           is_differentiable(tensor->array.layout->geometry.dtype);
  };
  int first = 0;
  while (first < count && !has_gradient(first)) ++first;
  uint64_t needed = 0;
  for (const Input& input : arguments.inputs) {
    if (input.tensor && input.tensor->requires_grad) needed |= uint64_t{1} << input.parameter;
  }
  if (first == count || !needed) return;
  const Wanted wanted = wanted_by(declaration, needed);

  std::vector<Slot> slots;
  slots.reserve(std::max(declaration.parameters.size(), arguments.inputs.size()) + count);
  auto input = arguments.inputs.begin();
  for (int parameter = 0; parameter < static_cast<int>(declaration.parameters.size()); ++parameter) {
    const Role role = declaration.parameters[parameter].role;
    const bool read = wanted.arguments >> parameter & 1;
    if (role == Role::Attribute || role == Role::Opaque) {
      Slot& slot = slots.emplace_back(Slot{parameter});
      PyObject* object = arguments.bound[parameter];
      if (read) slot.object = role == Role::Opaque ? Object(object) : Arguments::frozen(object);
    }
    for (; input != arguments.inputs.end() && input->parameter == parameter; ++input) {
      Slot& slot = slots.emplace_back(Slot{parameter});
      if (!input->tensor) {
        slot.object = input->object;
        continue;
      }
      slot.array.layout = input->tensor->array.layout;
      slot.edge = gradient_edge(*input->tensor);
      if (read) save(slot, *input->tensor);
    }
  }

  const Ref<Node> node = new Node;  // after the accumulators: an edge always leads to an older node
  node->op = &op;
  node->first_output = slots.size();
  node->slots = std::move(slots);
  for (int index = 0; index < count; ++index) {
    Slot& slot = node->slots.emplace_back();
    Tensor* tensor = as_tensor(outputs[index]);
    if (!tensor) continue;
    slot.array.layout = tensor->array.layout;
    if (index < 64 && wanted.outputs >> index & 1) save(slot, *tensor);
    if (!has_gradient(index)) continue;
    tensor->edge = {node, index};
    tensor->requires_grad = true;
  }
}

void attach(Op& op, PyObject* const* bound, PyObject* result) {
  const Arguments arguments(*op.declaration, bound);
  record(op, arguments, result);
  for (PyObject* output : Results(result)) {
    if (Tensor* tensor = as_tensor(output); tensor && !base_of(*tensor)) ++tensor->rewrites;
  }
}

void keep_recipe(Tensor& result, Object recipe) {
  refresh(result);
  if (modes.tracer || !result.edge.node) return;
  Slot& slot = result.edge.node->output(result.edge.output);
  slot.recipe = std::move(recipe), slot.version = result.array.storage->version, slot.array.storage = {};
}

void rederive_view(Tensor& view) {
  Tensor* base = base_of(view);
  if (!base) {
    view.base = {};
    return;
  }
  if (!view.tracked) {
    if (!modes.grad) return;
    fail(PyExc_RuntimeError,
         "a view made under no_grad(), or made a leaf, was used after a recorded write to its base; take the view "
         "again");
  }
  view.rewrites = base->rewrites;
  const Object shift = checked(PyLong_FromLongLong(view.array.offset - base->array.offset));
  PyObject* const bound[] = {as_object(base), as_object(view.array.layout.get()), shift.get()};
  attach(expect_op(registry.restride.get()), bound, as_object(&view));
}

Object& output_hooks(const Edge& edge) { return edge.node->output(edge.output).object; }

}  // namespace wherry
