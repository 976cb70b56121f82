// Host memory for tensors, kept for reuse so that a training step faults in no pages. Call it under the GIL.
#pragma once

#include <cstddef>

namespace wherry::allocator {

struct Usage {
  size_t allocated;  // held by tensors
  size_t peak;       // the most that they have held
  size_t reserved;   // mapped for large tensors, in use or not
};

char* allocate(size_t bytes);  // aligned to a cache line
void release(char* data, size_t bytes);
void empty_cache();
Usage usage();

}  // namespace wherry::allocator
