// What every CPU kernel starts from. This folder is built into one shared library for each instruction set, so
// no inline function is ever shared between two of them.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "abi/kernel.h"

#define WHERRY_EXPORT extern "C" __attribute__((visibility("default")))
#define WHERRY_KERNEL(name) WHERRY_EXPORT void wherry_##name(const Call& call)

// Before a loop whose output is either apart from its inputs or exactly one of them.
#if defined(__clang__)
#define WHERRY_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define WHERRY_INDEPENDENT _Pragma("GCC ivdep")
#endif

WHERRY_EXPORT wherry::Host wherry_host;

namespace wherry {

constexpr int64_t divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

template <class To, class From>
inline To reinterpret(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

// Asks for memory that will be needed soon. Any address will do.
inline void fetch_ahead(const void* start, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(static_cast<const char*>(start) + at, 0, 2);
}

// Elements that are worth a task of their own.
constexpr int64_t kGrain = 1 << 14;

template <class Body>
void parallel(int64_t tasks, Body body) {
  if (tasks == 1) return body(0);
  wherry_host.parallel(tasks, [](void* context, int64_t task) { (*static_cast<Body*>(context))(task); }, &body);
}

// Calls body(first, last) on ranges of `grain`. They do not depend on the number of threads, so results do not.
template <class Body>
void parallel_ranges(int64_t count, int64_t grain, Body body) {
  parallel(divide_up(count, grain), [&](int64_t task) { body(task * grain, std::min(count, (task + 1) * grain)); });
}

inline int64_t rows_per_task(int64_t width) { return std::max<int64_t>(1, kGrain / std::max<int64_t>(width, 1)); }

// The parts of a kernel's settings that are not arrays, as a struct of int64 fields.
template <class Settings>
const Settings& settings_of(const Call& call) {
  return *reinterpret_cast<const Settings*>(call.settings);
}

// Working memory that a thread keeps from call to call. Declare it thread_local.
class Scratch {
 public:
  template <class T = float>
  T* take(int64_t count) {
    const size_t bytes = round_up(count * sizeof(T) + 1, kAlignment);
    if (bytes > capacity_ || capacity_ > 4 * bytes + kKept) {
      memory_.reset(), capacity_ = 0;
      memory_.reset(std::aligned_alloc(kAlignment, bytes));
      if (!memory_) throw std::bad_alloc();
      capacity_ = bytes;
    }
    return static_cast<T*>(memory_.get());
  }

 private:
  static constexpr size_t kAlignment = 4096, kKept = 64 << 20;
  std::unique_ptr<void, decltype(&std::free)> memory_{nullptr, std::free};
  size_t capacity_ = 0;
};

}  // namespace wherry
