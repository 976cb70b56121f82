// Giving up the interpreter's lock, and taking it, for the length of a scope.
#pragma once

#include <chrono>
#include <thread>

#include "runtime/storage.h"

namespace wherry {

class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // At exit Python unwinds a daemon thread from here. Without the GIL it can release nothing, so it waits.
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* const thread_;
};

// Keeps storages from being released meanwhile. `each` calls its argument with every one of them.
template <class Each>
class InUse {
 public:
  explicit InUse(Each each) : each_(each) { count(1); }
  InUse(const InUse&) = delete;
  ~InUse() { count(-1); }

 private:
  void count(int change) const {
    each_([=](const Ref<Storage>& storage) {
      if (storage) storage->running += change;
    });
  }

  const Each each_;
};

// For a thread of Python's, whether or not it holds the lock.
class WithGil {
 public:
  WithGil() : state_(PyGILState_Ensure()) {}
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  const PyGILState_STATE state_;
};

}  // namespace wherry
