// Host memory for tensors, kept for reuse so that a training step faults in no pages. Call it under the GIL.
#pragma once

#include "runtime/heap.h"

namespace wherry::allocator {

char* allocate(size_t bytes);  // aligned to a cache line
void release(char* data, size_t bytes);
void empty_cache();
Usage usage();
size_t reserved();  // mapped for large tensors, in use or not

}  // namespace wherry::allocator
