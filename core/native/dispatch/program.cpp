#include "dispatch/program.h"

#include <alloca.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "dispatch/dispatch.h"
#include "runtime/gil.h"
#include "runtime/pool.h"

namespace wherry {
namespace {

constexpr int kDeepestRecursion = 2000;
constexpr int64_t kTurnsBetweenSignals = 1 << 14;
constexpr size_t kStackForKernels = 256 << 10;

#define ON_THE_STACK(Type, count) static_cast<Type*>(alloca(sizeof(Type) * (count)))

// Bytes of this thread's stack that are left. A frame grows with its program's operands, so a count of frames does not
// tell.
size_t stack_left() {
  static thread_local const char* const end = [] {
    pthread_attr_t attributes;
    void* lowest = nullptr;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &size);
      pthread_attr_destroy(&attributes);
    }
    return static_cast<const char*>(lowest);
  }();
  return static_cast<const char*>(__builtin_frame_address(0)) - end;
}

void require_stack(const Program& program) {
  const size_t own = sizeof(Operand) * program.most_operands + sizeof(char*) * program.null_slot();
  if (stack_left() < own + kStackForKernels) {
    throw std::runtime_error("a compiled function needs more stack than this thread has left");
  }
}

// The arena of a called program: a part of its caller's, or for a recursive call its own.
class Frame {
 public:
  Frame(const Program& program, const Operand& given) : arena(given.data), owned_(!given) {
    require_stack(program);
    if (!owned_) return;
    if (depth_ == kDeepestRecursion) throw std::runtime_error("a compiled function has called itself 2000 deep");
    arena = static_cast<char*>(std::aligned_alloc(64, program.arena + 64));
    if (!arena) throw std::bad_alloc();
    ++depth_;
  }
  Frame(const Frame&) = delete;
  ~Frame() {
    if (owned_) --depth_, std::free(arena);
  }

  char* arena;

 private:
  static inline thread_local int depth_ = 0;
  const bool owned_;
};

}  // namespace

void Program::run(char* const* slots, double* seconds) const {
  using Clock = std::chrono::steady_clock;
  Operand* operands = ON_THE_STACK(Operand, most_operands);
  struct Restore {
    bool outer;
    ~Restore() { pool::alone = outer; }
  } const restore{std::exchange(pool::alone, pool::alone || alone)};
  auto address = [&](const Place& place) {
    return reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(slots[place.slot]) + place.offset);
  };
  for (const Step& step : steps) {
    const Clock::time_point start = seconds ? Clock::now() : Clock::time_point();
    int count = 0;
    for (const Place& place : step.operands) {
      operands[count++] = {address(place), place.layout ? &place.layout->geometry : nullptr};
    }
    step.kernel({operands, count, step.settings.data(), address(step.prepared)});
    if (seconds) *seconds++ = std::chrono::duration<double>(Clock::now() - start).count();
  }
}

void Program::call(Tensor* const* tensors, Ref<Tensor>* results) const {
  if (most_operands + null_slot() > 1024) require_stack(*this);
  char** slots = ON_THE_STACK(char*, null_slot() + 1);
  alignas(16) char buffer[512];
  std::pmr::monotonic_buffer_resource memory(buffer, sizeof buffer);
  std::pmr::vector<Ref<Storage>> held(&memory);  // other threads run meanwhile
  held.reserve(inputs.size() + kept.size() + 1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Array& array = tensors[i]->array;
    slots[i] = array.data();
    held.push_back(array.storage);
  }
  for (size_t i = 0; i < kept.size(); ++i) {
    const auto& [slot, offset, layout] = kept[i].source;
    const Array source = tensors[slot]->array.view(layout.get(), offset / item_size(layout->geometry.dtype));
    const Ref<Storage> copy = prepared_copy(kept[i].step, source, false);
    slots[arena_slot() + 1 + i] = copy ? held.emplace_back(copy)->data : nullptr;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    results[i] = make_tensor(Array::empty(outputs[i].get()));
    slots[inputs.size() + i] = results[i]->array.data();
  }
  slots[arena_slot()] = arena ? held.emplace_back(new Storage(arena, 0))->data : nullptr;
  slots[null_slot()] = nullptr;
  for (int input : written) count_write(*held[input], "jit");
  if (!slow) return run(slots);
  const InUse in_use([&](auto visit) { std::for_each(held.begin(), held.end(), visit); });
  const WithoutGil unlocked;
  run(slots);
}

void call_program(const Call& call) {
  const Operand& flag = call.operands[0];
  const Program& program = *reinterpret_cast<const Program*>(call.settings[flag && !*flag.data]);
  const Frame frame(program, call.operands[1]);
  char** slots = ON_THE_STACK(char*, program.null_slot() + 1);
  for (int i = 2; i < call.count; ++i) slots[i - 2] = call.operands[i].data;
  slots[program.arena_slot()] = frame.arena, slots[program.null_slot()] = nullptr;
  program.run(slots);
}

void loop_program(const Call& call) {
  const Program& program = *reinterpret_cast<const Program*>(call.settings[0]);
  const int64_t turns = call.settings[1], *steps = call.settings + 3;
  const Frame frame(program, call.operands[0]);
  char** slots = ON_THE_STACK(char*, program.null_slot() + 1);
  slots[program.arena_slot()] = frame.arena, slots[program.null_slot()] = nullptr;
  for (int64_t turn = 0; turns < 0 ? *call.operands[1].data : turn < turns; ++turn) {
    const int64_t index = call.settings[2] ? turns - 1 - turn : turn;
    for (int i = 1; i < call.count; ++i) slots[i - 1] = call.operands[i].data + index * steps[i - 1];
    program.run(slots);
    if ((turn + 1) % kTurnsBetweenSignals) continue;
    const WithGil locked;  // so that Ctrl-C ends a loop that nothing else would
    if (PyErr_CheckSignals() < 0) throw PythonError{};
  }
}

void call_python(const Call& call) {
  const WithGil locked;
  const ModeGuard guard({false, nullptr, nullptr});
  const Object tensors = checked(PyTuple_New(call.count));
  for (int i = 0; i < call.count; ++i) {
    Layout* layout = reinterpret_cast<Layout*>(call.settings[1 + i]);
    Array array = layout->span ? Array{new Storage(call.operands[i].data, layout->bytes(), Py_None), layout}
                               : Array::empty(layout);
    PyTuple_SET_ITEM(tensors.get(), i, as_object(make_tensor(std::move(array)).release()));
  }
  checked(PyObject_Call(reinterpret_cast<PyObject*>(call.settings[0]), tensors.get(), nullptr));
}

}  // namespace wherry
