// The thread pool that kernels share.
#pragma once

#include <cstdint>

namespace wherry::pool {

// Runs every task once and returns when all are done. A call that finds the pool busy runs its tasks itself.
void parallel(int64_t tasks, void (*run)(void* context, int64_t task), void* context);

// While it is set, this thread does all of its work itself.
inline thread_local bool alone = false;

int threads();
void set_threads(int count);

}  // namespace wherry::pool
