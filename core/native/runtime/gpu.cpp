#include "runtime/gpu.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace wherry::gpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLargestSmall = 1 << 20;
constexpr size_t kPage = 2 << 20;
constexpr size_t kSegment = 32 << 20;
constexpr uintptr_t kLibraryAlignment = 16;

using Word = int64_t;

// The parts of a program, which follow each other in the settings.
struct Header {
  Word device, scratch_bytes, aligned, steps;
};
struct Aligned {  // an operand that a library needs at a multiple of 16 bytes
  Word operand, bytes, written;
};
struct Step {
  Word function;
  Word grid[3], block[3], shared_bytes;  // all 0 for a call of a C function with 16 integer arguments
  Word words, patches, parameters;
};
struct Patch {
  enum Kind : Word { Pointer, Value, Scratch, Stream, Address } kind;
  Word word, operand;  // the word already holds an offset in bytes, or for Address the number of another word
};

template <class T>
const T* next(const Word*& cursor, Word count = 1) {
  return reinterpret_cast<const T*>(std::exchange(cursor, cursor + count * sizeof(T) / sizeof(Word)));
}

template <class Function>
void check(Function function, int status) {
  if (status == 0) return;
  checked(PyObject_CallFunction(driver.refuse.get(), "Ki", reinterpret_cast<unsigned long long>(function), status));
}

void* enter(int device) {
  check(driver.set_context, driver.set_context(devices[device].context));
  return queues[device].stream;
}

class Temporary {
 public:
  Temporary(int device, size_t bytes) : pool_(current_pool(device)), bytes_(bytes), data(allocate(pool_, bytes)) {}
  Temporary(Temporary&& other) : pool_(other.pool_), bytes_(other.bytes_), data(std::exchange(other.data, nullptr)) {}
  ~Temporary() { release(pool_, data, bytes_); }

 private:
  Pool& pool_;
  size_t bytes_;

 public:
  char* data;
};

void run_step(const Word*& cursor, const Operand* operands, char* scratch, void* stream) {
  const Step& step = *next<Step>(cursor);
  Word* words = static_cast<Word*>(alloca(step.words * sizeof(Word)));
  std::copy_n(next<Word>(cursor, step.words), step.words, words);
  const Patch* patches = next<Patch>(cursor, step.patches);
  for (const Patch* patch = patches; patch < patches + step.patches; ++patch) {
    Word& word = words[patch->word];
    const Operand& operand = operands[patch->operand];
    switch (patch->kind) {
      case Patch::Pointer:
        word += reinterpret_cast<Word>(operand.data);
        break;
      case Patch::Value: {
        const Word offset = std::exchange(word, 0);
        std::memcpy(&word, operand.data + offset, std::min<Word>(item_size(operand.dtype()) - offset, sizeof word));
        break;
      }
      case Patch::Scratch:
        word += reinterpret_cast<Word>(scratch);
        break;
      case Patch::Stream:
        word = reinterpret_cast<Word>(stream);
        break;
      case Patch::Address:
        word = reinterpret_cast<Word>(words + word);
    }
  }
  const Word* starts = next<Word>(cursor, step.parameters);
  if (step.grid[0] == 0) {
    // In the C calling conventions of x86-64 and Arm Linux, a function ignores the arguments that it does not have.
    using W = Word;
    const auto function = reinterpret_cast<int (*)(W, W, W, W, W, W, W, W, W, W, W, W, W, W, W, W)>(step.function);
    const Word* w = words;
    return check(function, function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12],
                                    w[13], w[14], w[15]));
  }
  void** parameters = static_cast<void**>(alloca(step.parameters * sizeof(void*)));
  for (Word i = 0; i < step.parameters; ++i) parameters[i] = words + starts[i];
  check(driver.launch,
        driver.launch(reinterpret_cast<void*>(step.function), step.grid[0], step.grid[1], step.grid[2], step.block[0],
                      step.block[1], step.block[2], step.shared_bytes, stream, parameters, nullptr));
}

}  // namespace

Pool& current_pool(int device) {
  Pool* pool = queues[device].pool ? queues[device].pool : devices[device].pool;
  if (!pool) fail(PyExc_RuntimeError, "the GPU has not been opened");
  return *pool;
}

char* allocate(Pool& pool, size_t bytes) {
  if (bytes == 0) return nullptr;
  bytes = round_up(bytes, kAlignment);
  Heap& heap = pool.heaps[bytes > kLargestSmall];
  char* data = heap.take(bytes);
  if (!data) {
    const size_t size = round_up(bytes > kLargestSmall && 2 * bytes < kSegment ? kSegment : bytes, kPage);
    const Object start = call(pool.grow, checked(PyLong_FromSize_t(size)).get());
    heap.add({static_cast<char*>(PyLong_AsVoidPtr(start.get())), size});
    data = heap.take(bytes);
  }
  Usage& usage = devices[pool.device].usage;
  usage.peak = std::max(usage.peak, usage.allocated += bytes);
  return data;
}

void release(Pool& pool, char* data, size_t bytes) {
  if (!data) return;
  bytes = round_up(bytes, kAlignment);
  devices[pool.device].usage.allocated -= bytes;
  pool.heaps[bytes > kLargestSmall].give(data);
}

void copy(int device, char* target, const char* source, size_t bytes) {
  check(driver.copy, driver.copy(target, source, bytes, enter(device)));
}

void run(const Call& call) {
  const Word* cursor = call.settings;
  const Header& header = *next<Header>(cursor);
  if (header.steps == 0) return;
  const Aligned* aligned = next<Aligned>(cursor, header.aligned);
  const Temporary scratch(header.device, header.scratch_bytes);

  // A plan's key does not say where in its storage a view starts, so the rare odd one goes through a copy.
  std::vector<Operand> moved;
  std::vector<std::pair<const Aligned*, Temporary>> copies;
  for (const Aligned* wanted = aligned; wanted < aligned + header.aligned; ++wanted) {
    const char* data = call.operands[wanted->operand].data;
    if (reinterpret_cast<uintptr_t>(data) % kLibraryAlignment == 0) continue;
    if (moved.empty()) moved.assign(call.operands, call.operands + call.count);
    copies.emplace_back(wanted, Temporary(header.device, wanted->bytes));
    copy(header.device, moved[wanted->operand].data = copies.back().second.data, data, wanted->bytes);
  }

  void* stream = enter(header.device);
  const Operand* operands = moved.empty() ? call.operands : moved.data();
  for (Word step = 0; step < header.steps; ++step) run_step(cursor, operands, scratch.data, stream);
  for (const auto& [wanted, temporary] : copies) {
    if (wanted->written) copy(header.device, call.operands[wanted->operand].data, temporary.data, wanted->bytes);
  }
}

}  // namespace wherry::gpu
