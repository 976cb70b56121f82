// What a GPU op needs on its way from a plan to the driver: the current stream, memory, and the launch.
// wherry/cuda opens the driver and does all the rest. Call these under the GIL.
#pragma once

#include "abi/kernel.h"
#include "runtime/heap.h"
#include "runtime/object.h"

namespace wherry::gpu {

constexpr int kMaxDevices = 65;  // numbered as in Layout, where 0 is the CPU

// Memory that is used in the order of one stream, so a freed block can be handed out again at once.
struct Pool {
  int device;
  Object grow;    // (bytes) to the address of a new segment
  Heap heaps[2];  // small blocks are kept apart, since a long-lived one would pin a large segment
};

// Where this thread's work for one device goes.
struct Queue {
  void* stream;
  Pool* pool;
};

struct Device {
  void* context;
  Pool* pool;  // of the default stream
  Usage usage;
};

struct Driver {
  int (*set_context)(void* context);
  int (*copy)(void* target, const void* source, size_t bytes, void* stream);
  int (*launch)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
                void* stream, void** parameters, void** extra);
  Object refuse;  // (function, status): raises
};

inline Driver& driver = *new Driver;
inline Device devices[kMaxDevices];
inline thread_local Queue queues[kMaxDevices];

// Changes whenever a kept copy may no longer match its source, or may not be ready on the current stream.
inline uint64_t era = 0;

Pool& current_pool(int device);
char* allocate(Pool& pool, size_t bytes);
void release(Pool& pool, char* data, size_t bytes);
void copy(int device, char* target, const char* source, size_t bytes);

// The kernel of every GPU plan. Its settings are a program; see wherry/cuda/_program.py.
void run(const Call& call);

}  // namespace wherry::gpu
