#include "runtime/pool.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace wherry::pool {
namespace {

// Longer than the Python between two ops of a step, and short enough that an idle process costs nothing.
constexpr auto kSpin = std::chrono::microseconds(300);

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
bool spin_until(Condition&& holds) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  do {
    for (int i = 0; i < 64; ++i) {
      if (holds()) return true;
      pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

struct alignas(64) Share {
  std::atomic<int64_t> next{0};
  int64_t end = 0;
};

class Pool {
 public:
  std::atomic<bool> busy{false};  // whoever sets it owns everything below

  void run(int64_t tasks, void (*run)(void*, int64_t), void* context) {
    run_ = run, context_ = context, error_ = nullptr;
    const int64_t threads = shares_.size();
    for (int64_t i = 0; i < threads; ++i) {
      shares_[i].next.store((tasks * i + threads - 1) / threads, std::memory_order_relaxed);
      shares_[i].end = (tasks * (i + 1) + threads - 1) / threads;
    }
    ++job_;
    wake();
    work(0);
    ++job_;  // closes the job, so a worker that was asleep is not waited for
    while (!spin_until([&] { return inside_ == 0; })) std::this_thread::yield();
  }

  std::exception_ptr error() const { return error_; }

  void resize(size_t workers) {
    if (workers + 1 == shares_.size()) return;
    stopping_ = true;
    wake();
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
    stopping_ = false;
    try {
      while (workers_.size() < workers) workers_.emplace_back(&Pool::serve, this, workers_.size() + 1);
    } catch (const std::system_error&) {
      // The system allows no more threads: those that started do the work.
      wanted_threads = workers_.size() + 1;
    }
    shares_ = std::vector<Share>(workers_.size() + 1);
  }

  static inline std::atomic<int> wanted_threads{1};

 private:
  void wake() {
    if (sleeping_ == 0) return;
    std::lock_guard lock(mutex_);
    alarm_.notify_all();
  }

  // A thread starts on its own share, so it meets the same part of a tensor from op to op and finds it in its own
  // cache. Then it helps with the others.
  void work(size_t self) {
    try {
      for (size_t i = 0; i < shares_.size(); ++i) {
        Share& share = shares_[(self + i) % shares_.size()];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
          if (task < share.end) run_(context_, task);
        }
      }
    } catch (...) {
      std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
  }

  void serve(size_t self) {
    sigset_t signals;  // Ctrl-C belongs to the interpreter's thread
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    for (uint64_t seen = 0; !stopping_;) {
      auto news = [&] { return job_ != seen || stopping_; };
      if (!spin_until(news)) {
        std::unique_lock lock(mutex_);
        ++sleeping_;
        alarm_.wait(lock, news);
        --sleeping_;
      }
      seen = job_;
      if (seen % 2 == 0) continue;
      ++inside_;
      if (job_ == seen) work(self);
      --inside_;
    }
  }

  alignas(64) std::atomic<uint64_t> job_{0};  // odd while a job is open
  std::atomic<bool> stopping_{false};
  std::atomic<int> sleeping_{0};
  std::vector<Share> shares_;
  void (*run_)(void*, int64_t) = nullptr;
  void* context_ = nullptr;
  alignas(64) std::atomic<int> inside_{0};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable alarm_;
  std::vector<std::thread> workers_;
};

// A forked child has none of the workers, and their locks may be held: it leaves the old pool behind.
Pool* instance = (pthread_atfork(nullptr, nullptr, [] { instance = new Pool; }), new Pool);

}  // namespace

void parallel(int64_t tasks, void (*run)(void*, int64_t), void* context) {
  Pool& pool = *instance;
  if (tasks <= 1 || threads() == 1 || pool.busy.exchange(true)) {
    for (int64_t task = 0; task < tasks; ++task) run(context, task);
    return;
  }
  pool.resize(threads() - 1);
  pool.run(tasks, run, context);
  const std::exception_ptr error = pool.error();
  pool.busy = false;
  if (error) std::rethrow_exception(error);
}

int threads() { return alone ? 1 : Pool::wanted_threads.load(); }

void set_threads(int count) { Pool::wanted_threads = count; }

}  // namespace wherry::pool
