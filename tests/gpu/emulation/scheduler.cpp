// Runs a grid on one thread: block after block, each of its threads a fiber. A warp runs as far ahead of the others
// as its barriers allow, and copies into shared memory land as late as they may, so that a missing wait shows.
#include <ucontext.h>

#include <cstring>
#include <memory>
#include <vector>

struct Triple {
  unsigned x, y, z;
};

Triple threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int kStack = 256 << 10, kLargestExchange = 32;

struct Barrier {
  int members, arrived;
  unsigned generation;

  void release_if_full() {
    if (arrived && arrived == members) arrived = 0, ++generation;
  }
};

struct Warp {
  Barrier barrier;
  alignas(16) char values[2][32 * kLargestExchange];
};

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack;
  std::vector<std::pair<void*, const void*>> copies;
  Barrier* waits_at;
  unsigned generation;
  bool done;
};

Fiber fibers[1024];
Warp warps[32];
Barrier block;
ucontext_t scheduler;
int running;
void (*entry)(void**);
void** arguments;
alignas(16) char shared[100 << 10];

void wait(Barrier& barrier) {
  Fiber& own = fibers[running];
  own.waits_at = &barrier, own.generation = barrier.generation;
  ++barrier.arrived, barrier.release_if_full();
  swapcontext(&own.context, &scheduler);
}

void serve() {
  for (;;) {
    entry(arguments);
    fibers[running].done = true;
    --block.members, block.release_if_full();
    swapcontext(&fibers[running].context, &scheduler);
  }
}

bool step(int number) {
  Fiber& fiber = fibers[number];
  if (fiber.done || (fiber.waits_at && fiber.waits_at->generation == fiber.generation)) return false;
  if (!fiber.stack) {
    fiber.stack.reset(new char[kStack]);
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStack};
    makecontext(&fiber.context, serve, 0);
  }
  running = number;
  threadIdx = {number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y};
  swapcontext(&scheduler, &fiber.context);
  return true;
}

// False if its threads wait for each other for ever.
bool run_block(int threads) {
  block = {threads};
  for (Warp& warp : warps) warp.barrier = {32};
  for (int i = 0; i < threads; ++i) fibers[i].done = false, fibers[i].waits_at = nullptr, fibers[i].copies.clear();
  for (bool moved = true; moved;) {
    moved = false;
    for (int first = 0; first < threads; first += 32) {
      for (bool again = true; again; moved |= again) {
        again = false;
        for (int i = first; i < first + 32 && i < threads; ++i) again |= step(i);
      }
    }
  }
  for (int i = 0; i < threads; ++i) {
    if (!fibers[i].done) fibers[i].stack.reset();
  }
  return block.members == 0;
}

}  // namespace

extern "C" {

void __syncthreads() { wait(block); }

const char* warp_exchange(const void* value, int size) {
  Warp& warp = warps[running / 32];
  char* values = warp.values[warp.barrier.generation % 2];
  std::memcpy(values + running % 32 * size, value, size);
  wait(warp.barrier);
  return values;
}

char* dynamic_shared() { return shared; }

void start_copy(void* target, const void* source) { fibers[running].copies.emplace_back(target, source); }

void finish_copies() {
  for (const auto& [target, source] : fibers[running].copies) std::memcpy(target, source, 16);
  fibers[running].copies.clear();
}

bool run_grid(void (*kernel)(void**), void** given, const Triple* sizes, int shared_bytes) {
  entry = kernel, arguments = given, gridDim = sizes[0], blockDim = sizes[1];
  for (unsigned number = 0; number < gridDim.x * gridDim.y * gridDim.z; ++number) {
    blockIdx = {number % gridDim.x, number / gridDim.x % gridDim.y, number / gridDim.x / gridDim.y};
    std::memset(shared, 0xff, shared_bytes);  // NaN
    if (!run_block(blockDim.x * blockDim.y * blockDim.z)) return false;
  }
  return true;
}
}
