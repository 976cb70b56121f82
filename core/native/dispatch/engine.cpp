#include "dispatch/engine.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <memory_resource>
#include <optional>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "dispatch/dispatch.h"
#include "runtime/registry.h"

namespace wherry {
namespace {

Ref<Tensor> tensor_from(const Object& object, const char* role) { return expect_tensor(object.get(), role); }

Object object_from(const Ref<Tensor>& tensor) { return Object::adopt(new_reference_or_none(tensor)); }

// Whether nothing else can see this gradient, so that the engine may write to it or give it away.
bool is_private(const Tensor& tensor) {
  const Storage& storage = *tensor.array.storage;
  const Tensor* base = tensor.base.get();
  const bool alone = base ? Py_REFCNT(base) == 1 && storage.references == 2 : storage.references == 1;
  return alone && Py_REFCNT(&tensor) == 1 && !is_foreign(storage) && tensor.array.layout->dense &&
         !tensor.requires_grad;
}

bool same_strides(const Layout& a, const Layout& b) { return &a == &b || (a.contiguous && b.contiguous); }

// Hooks may remove themselves, so this is a copy.
Object functions_in(const Object& hooks) { return checked(PyDict_Values(hooks.get())); }

// Counts forks: a child does not wait for a thread that only its parent has.
int generation = (pthread_atfork(nullptr, nullptr, [] { ++generation; }), 1);

// Kernels run without the GIL, so threads that share a leaf take turns at its .grad.
class Turn {
 public:
  explicit Turn(Node* node) : node_(node && node->leaf ? node : nullptr) {
    while (node_ && std::exchange(node_->filling, generation) == generation) {
      PyThreadState* thread = PyEval_SaveThread();
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      PyEval_RestoreThread(thread);
    }
  }
  Turn(const Turn&) = delete;
  ~Turn() {
    if (node_) node_->filling = 0;
  }

 private:
  Node* const node_;
};

class Pass {
 public:
  Pass(bool retain_graph, bool create_graph, bool stop_at_inputs)
      : retain_graph_(retain_graph), create_graph_(create_graph), stop_at_inputs_(stop_at_inputs) {}

  Tensors run(const Tensors& roots, const Tensors& gradients, const Tensors& inputs) {
    std::vector<Edge> starts, ends;
    for (const auto& root : roots) starts.push_back(edge_of(*root, "a tensor to differentiate"));
    for (const auto& input : inputs) ends.push_back(edge_of(*input, "an input"));
    fills_leaves_ = ends.empty();
    survey(starts, ends);
    for (size_t i = 0; i < starts.size(); ++i) {
      if (Visit* visit = find(starts[i])) deliver(*visit, starts[i].output, gradients[i]);
    }

    Tensors results(ends.size());
    for (Visit* visit : order_) {
      if (visit->done) continue;
      apply_hooks(*visit);
      for (size_t i = 0; visit->is_end && i < ends.size(); ++i) {
        if (ends[i].node.get() == visit->node.get()) results[i] = visit->gradients[ends[i].output];
      }
      finish(*visit);
    }
    return results;
  }

  std::vector<Object> callbacks;
  Op* current = nullptr;

 private:
  struct Visit {
    Ref<Node> node;
    std::pmr::vector<Ref<Tensor>> gradients;  // of each output
    int waiting = 0;                          // edges into it whose nodes have not run
    bool is_end = false, runs = false, done = false;
  };

  static Edge edge_of(Tensor& tensor, const std::string& role) {
    refresh(tensor);
    if (!tensor.requires_grad) fail(PyExc_RuntimeError, "backward: " + role + " does not require grad");
    return gradient_edge(tensor);
  }

  // Null unless a gradient along this edge is of use.
  Visit* find(const Edge& edge) {
    if (!edge.node) return nullptr;
    auto entry = visits_.find(edge.node.get());
    return entry != visits_.end() && (entry->second.runs || entry->second.is_end) ? &entry->second : nullptr;
  }

  // Lists the nodes youngest first, which is an order in which each follows all that feed it.
  void survey(const std::vector<Edge>& starts, const std::vector<Edge>& ends) {
    uint64_t oldest = ends.empty() ? 0 : UINT64_MAX;
    for (const Edge& end : ends) oldest = std::min(oldest, end.node->sequence);
    auto reach = [&](Node* node) -> Visit& {
      auto [entry, fresh] = visits_.try_emplace(node, Visit{{}, std::pmr::vector<Ref<Tensor>>(&memory_)});
      if (fresh) {
        entry->second.node = node;
        entry->second.gradients.resize(node->outputs());
        order_.push_back(&entry->second);
      }
      return entry->second;
    };
    for (const Edge& start : starts) reach(start.node.get());
    for (size_t next = 0; next < order_.size(); ++next) {
      for (const Slot& slot : order_[next]->node->slots) {
        if (slot.edge.node && slot.edge.node->sequence >= oldest) ++reach(slot.edge.node.get()).waiting;
      }
    }
    for (const Edge& end : ends) reach(end.node.get()).is_end = true;
    std::sort(order_.begin(), order_.end(), [](Visit* a, Visit* b) { return a->node->sequence > b->node->sequence; });
    for (auto visit = order_.rbegin(); visit != order_.rend(); ++visit) {
      const auto& slots = (*visit)->node->slots;
      if (stop_at_inputs_ && (*visit)->is_end) continue;
      (*visit)->runs =
          fills_leaves_ || std::any_of(slots.begin(), slots.end(), [&](const Slot& slot) { return find(slot.edge); });
    }
  }

  void deliver(Visit& visit, int output, Ref<Tensor> gradient) {
    Layout& layout = *visit.node->output(output).array.layout;
    const Layout& given = *gradient->array.layout;
    if (&given != &layout && !same_type(given, layout)) {
      gradient = tensor_from(call(registry.conform, gradient.get(), &layout), "a gradient");
    }
    Ref<Tensor>& total = visit.gradients[output];
    if (total && !is_private(*total)) std::swap(total, gradient);
    total = total ? add(total, gradient, is_private(*total)) : std::move(gradient);
  }

  Ref<Tensor> add(const Ref<Tensor>& total, const Ref<Tensor>& more, bool in_place) {
    const Object* operators = in_place && !create_graph_ ? registry.in_place_operators : registry.operators;
    return tensor_from(call(operators[static_cast<int>(Operator::Add)], total.get(), more.get()), "a sum");
  }

  static Tensor* leaf_of(const Visit& visit) { return reinterpret_cast<Tensor*>(visit.node->leaf.get()); }

  void apply_hooks(Visit& visit) {
    for (size_t output = 0; output < visit.gradients.size(); ++output) {
      if (stop_at_inputs_ && visit.is_end) return;  // the pass that gets these gradients calls the hooks
      const Object& hooks = leaf_of(visit) ? leaf_of(visit)->hooks : visit.node->output(output).object;
      if (!hooks || !visit.gradients[output]) continue;
      const Object functions = functions_in(hooks);
      for (Py_ssize_t i = 0; i < PyList_GET_SIZE(functions.get()); ++i) {
        const Object replacement = call(PyList_GET_ITEM(functions.get(), i), visit.gradients[output].get());
        if (replacement.get() == Py_None) continue;
        Ref<Tensor> gradient = tensor_from(replacement, "the result of a gradient hook");
        if (!same_shape(*gradient->array.layout, *visit.gradients[output]->array.layout)) {
          fail(PyExc_RuntimeError, "backward: a gradient hook must keep the gradient's shape");
        }
        visit.gradients[output] = {};
        deliver(visit, output, std::move(gradient));
      }
    }
  }

  void finish(Visit& visit) {
    visit.done = true;
    if (visit.runs && leaf_of(visit)) fill_leaf(visit);
    if (visit.runs && !leaf_of(visit)) differentiate(visit);
    visit.gradients.clear();
  }

  void fill_leaf(Visit& visit) {
    Tensor& leaf = *leaf_of(visit);
    Ref<Tensor> gradient = std::move(visit.gradients[0]);
    if (!leaf.requires_grad) return;
    touch(as_object(&leaf), "grad", false);
    if (const Turn turn(visit.node.get()); gradient && leaf.grad) {
      leaf.grad = add(leaf.grad, gradient, true);
    } else if (gradient && is_private(*gradient) && same_strides(*gradient->array.layout, *leaf.array.layout)) {
      leaf.grad = make_tensor(gradient->array);
    } else if (gradient) {
      leaf.grad = tensor_from(call(registry.copy_like, gradient.get(), leaf.array.layout.get()), "a gradient");
    }
    if (!leaf.final_hooks || !leaf.grad) return;
    const Object functions = functions_in(leaf.final_hooks);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(functions.get()); ++i) call(PyList_GET_ITEM(functions.get(), i), &leaf);
  }

  void differentiate(Visit& visit) {
    Node& node = *visit.node;
    current = node.op.get();
    const auto& gradients = visit.gradients;
    if (std::any_of(gradients.begin(), gradients.end(), [](const auto& gradient) { return bool(gradient); })) {
      for (const Derivative& derivative : node.op->declaration->derivatives) {
        const auto& targets = derivative.targets;
        if (std::any_of(targets.begin(), targets.end(), [&](int target) { return wants(node, target); })) {
          apply(derivative, visit);
        }
      }
    }
    visit.gradients.clear();
    if (!retain_graph_) release(node);
    // A leaf is finished at once, so that its hooks overlap with the rest of the pass.
    for (size_t i = 0; i < node.first_output; ++i) {
      Visit* next = find(node.slots[i].edge);
      if (!next || --next->waiting > 0 || !fills_leaves_ || !leaf_of(*next)) continue;
      apply_hooks(*next);
      finish(*next);
    }
  }

  static void release(Node& node) {
    for (size_t i = 0; i < node.slots.size(); ++i) {
      Slot& slot = node.slots[i];
      slot.array.storage = {}, slot.recipe = {};
      if (i < node.first_output && node.op->declaration->parameters[slot.parameter].role == Role::Opaque) {
        slot.object = {};
      }
    }
  }

  bool wants(const Node& node, int parameter) {
    return std::any_of(node.slots.begin(), node.slots.end(),
                       [&](const Slot& slot) { return slot.parameter == parameter && find(slot.edge); });
  }

  void apply(const Derivative& derivative, Visit& visit) {
    Node& node = *visit.node;
    PyObject* lent = nullptr;
    Object result;
    {
      std::optional<Turn> turn;
      Object owners[kMaxParameters];
      PyObject* stack[kMaxParameters];
      const size_t count = derivative.sources.size();
      for (size_t i = 0; i < count; ++i) {
        const Source& source = derivative.sources[i];
        const bool lends = source.kind == Source::Into || source.kind == Source::IntoDense;
        if (lends) turn.emplace(slots_of(node, source.index).first->edge.node.get());
        stack[i] = (owners[i] = fetch(source, derivative, visit)).get();
        if (lends) lent = stack[i];
      }
      result = checked(PyObject_Vectorcall(derivative.function.get(), stack, count, nullptr));
      if (result.get() == lent) return;
    }
    if (derivative.targets.size() == 1) return distribute(node, derivative.targets[0], std::move(result));
    auto results = items_of(std::move(result), derivative.targets.size(), node);
    for (size_t i = 0; i < results.size(); ++i) distribute(node, derivative.targets[i], std::move(results[i]));
  }

  // Takes the sequence apart, so that its items can turn out to be private.
  static std::vector<Object> items_of(Object sequence, size_t expected, const Node& node) {
    sequence = checked(PySequence_Tuple(sequence.get()));
    if (static_cast<size_t>(PyTuple_GET_SIZE(sequence.get())) != expected) {
      fail(PyExc_RuntimeError, node.op->declaration->name + ": expected " + std::to_string(expected) +
                                   " gradients, got " + std::to_string(PyTuple_GET_SIZE(sequence.get())));
    }
    PyObject** items = &PyTuple_GET_ITEM(sequence.get(), 0);
    return {items, items + expected};
  }

  static std::pair<Slot*, size_t> slots_of(Node& node, int parameter) {
    Slot *first = node.slots.data(), *end = first + node.first_output;
    while (first != end && first->parameter < parameter) ++first;
    Slot* last = first;
    while (last != end && last->parameter == parameter) ++last;
    return {first, last - first};
  }

  static bool is_list(const Node& node, int parameter) {
    return node.op->declaration->parameters[parameter].role == Role::Tensors;
  }

  void distribute(Node& node, int parameter, Object result) {
    auto send = [&](const Edge& edge, Object object) {
      Visit* next = find(edge);
      if (!next || object.get() == Py_None) return;
      Ref<Tensor> gradient = tensor_from(object, "a gradient");
      object = {};
      deliver(*next, edge.output, std::move(gradient));
    };
    const auto [slots, count] = slots_of(node, parameter);
    if (!is_list(node, parameter)) return send(slots->edge, std::move(result));
    if (result.get() == Py_None) return;
    auto results = items_of(std::move(result), count, node);
    for (size_t i = 0; i < count; ++i) send(slots[i].edge, std::move(results[i]));
  }

  template <class Item>
  static Object tuple_of(size_t count, Item&& item) {
    Object tuple = checked(PyTuple_New(count));
    for (size_t i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.get(), i, item(i).release());
    return tuple;
  }

  template <class Item>
  static Object for_parameter(Node& node, int parameter, Item&& item) {
    const auto slots = slots_of(node, parameter);
    if (!is_list(node, parameter)) return item(*slots.first);
    return tuple_of(slots.second, [&](size_t i) { return item(slots.first[i]); });
  }

  Object fetch(const Source& source, const Derivative& derivative, Visit& visit) {
    Node& node = *visit.node;
    switch (source.kind) {
      case Source::Gradient:
        return object_from(visit.gradients.at(source.index));
      case Source::Gradients:
        return tuple_of(visit.gradients.size(), [&](size_t i) { return object_from(visit.gradients[i]); });
      case Source::Argument:
        return for_parameter(node, source.index, [&](const Slot& slot) {
          return slot.object ? slot.object : unpack(node, slot, slot.edge);
        });
      case Source::Layout:
        return for_parameter(node, source.index,
                             [](const Slot& slot) { return Object::adopt(new_reference_or_none(slot.array.layout)); });
      case Source::Output: {
        const Slot& slot = node.slots.at(node.first_output + source.index);
        if (!slot.array.layout) return Py_None;
        const bool has_gradient = source.index < node.op->declaration->differentiable_outputs &&
                                  is_differentiable(slot.array.layout->geometry.dtype);
        return unpack(node, slot, has_gradient ? Edge{&node, source.index} : Edge{});
      }
      case Source::Into:
      case Source::IntoDense:
        return object_from(accumulated(slots_of(node, source.index).first->edge, source.kind == Source::IntoDense));
      case Source::Needs:
        return tuple_of(derivative.targets.size(), [&](size_t i) {
          return for_parameter(node, derivative.targets[i],
                               [&](const Slot& slot) { return Object(find(slot.edge) ? Py_True : Py_False); });
        });
    }
    return Py_None;
  }

  Object unpack(const Node& node, const Slot& slot, const Edge& edge) {
    Ref<Tensor> tensor = make_tensor(saved_array(node.op->declaration->name, slot));
    if (create_graph_ && edge.node) tensor->edge = edge, tensor->requires_grad = true;
    return object_from(tensor);
  }

  static Array saved_array(const std::string& name, const Slot& slot) {
    if (slot.recipe) return tensor_from(call(Object(slot.recipe)), "what a recipe computes")->array;
    if (!slot.array.storage) {
      fail(PyExc_RuntimeError,
           "backward: what " + name + " saved was freed by an earlier backward pass; give that one retain_graph=True");
    }
    if (slot.array.storage->version != slot.version) {
      fail(PyExc_RuntimeError, "backward: a tensor that " + name +
                                   " needs for its gradient has since been modified by an in-place operation");
    }
    return slot.array;
  }

  // The tensor to which a gradient along this edge can be added directly, if there is one.
  Ref<Tensor> accumulated(const Edge& edge, bool any_order) {
    Visit* visit = find(edge);
    if (!visit || create_graph_) return {};
    Tensor* total = visit->gradients[edge.output].get();
    if (total) return is_private(*total) && (any_order || total->array.layout->contiguous) ? total : nullptr;
    Tensor* leaf = fills_leaves_ ? leaf_of(*visit) : nullptr;
    if (leaf) touch(as_object(leaf), "grad", false);
    if (!leaf || !leaf->requires_grad || leaf->hooks || !leaf->grad) return {};
    const Layout &grad = *leaf->grad->array.layout, &wanted = *visit->node->output(0).array.layout;
    const bool fits = grad.contiguous && same_type(grad, wanted);
    return fits && is_private(*leaf->grad) ? leaf->grad : nullptr;
  }

  const bool retain_graph_, create_graph_, stop_at_inputs_;
  bool fills_leaves_ = true;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<Node*, Visit> visits_{&memory_};
  std::vector<Visit*> order_;
};

thread_local Pass* running_pass = nullptr;

}  // namespace

Tensors backward(const Tensors& roots, const Tensors& gradients, const Tensors& inputs, bool retain_graph,
                 bool create_graph, bool stop_at_inputs) {
  if (roots.size() != gradients.size()) fail(PyExc_RuntimeError, "backward: each output needs one gradient");
  Pass pass(retain_graph, create_graph, stop_at_inputs);
  struct Restore {
    Pass* outer;
    ~Restore() { running_pass = outer; }
  } restore{std::exchange(running_pass, &pass)};
  const ModeGuard guard({create_graph, nullptr, modes.tracer});
  Tensors results = pass.run(roots, gradients, inputs);
  for (size_t i = 0; i < pass.callbacks.size(); ++i) call(Object(pass.callbacks[i]));
  return results;
}

bool reaches_other_leaves(const Ref<Tensor>& root, const Tensors& leaves) {
  refresh(*root);
  const Edge start = gradient_edge(*root);
  std::unordered_set<const Node*> seen{nullptr};
  for (const auto& leaf : leaves) seen.insert(leaf->accumulator);
  for (std::vector<const Node*> waiting{start.node.get()}; !waiting.empty();) {
    const Node* node = waiting.back();
    waiting.pop_back();
    if (!seen.insert(node).second) continue;
    if (node->leaf) return true;
    for (const Slot& slot : node->slots) waiting.push_back(slot.edge.node.get());
  }
  return false;
}

Ref<Op> differentiating() { return running_pass ? running_pass->current : nullptr; }

void after_backward(Object callback) {
  if (!running_pass) fail(PyExc_RuntimeError, "after_backward: no backward pass is running");
  running_pass->callbacks.push_back(std::move(callback));
}

}  // namespace wherry
