// Small blocks come from free lists, one for each power of two, and large ones from a heap of huge pages.
#include "runtime/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <string>
#include <utility>

namespace wherry::allocator {
namespace {

constexpr size_t kLine = 64;
constexpr int kSmallClasses = 9;
constexpr size_t kLargestSmall = kLine << (kSmallClasses - 1);
constexpr size_t kCachedPerClass = 1 << 20;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kSegment = 64 << 20;
constexpr size_t kIdleAllowance = size_t{1} << 30;

// AddressSanitizer sees the ends of a block, and a use after its release, only if the block is malloc's.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kCaches = false;
#else
constexpr bool kCaches = true;
#endif

struct OutOfMemory : std::bad_alloc {
  explicit OutOfMemory(size_t bytes)
      : message("out of memory: could not allocate " + std::to_string(bytes) + " bytes") {}
  const char* what() const noexcept override { return message.c_str(); }
  std::string message;
};

// Each block holds the address of the next, so releasing one allocates nothing.
struct FreeList {
  void push(char* data) { *reinterpret_cast<char**>(data) = std::exchange(first, data), ++count; }
  char* pop() { return --count, std::exchange(first, *reinterpret_cast<char**>(first)); }

  char* first = nullptr;
  size_t count = 0;
};

FreeList small[kSmallClasses];
Heap& heap = *new Heap;
Usage used;
size_t mapped_bytes;

int small_class(size_t bytes) { return bytes <= kLine ? 0 : 64 - __builtin_clzll((bytes - 1) / kLine); }

void unmap_idle_segments() {
  while (const auto idle = heap.remove_idle()) munmap(idle->first, idle->second), mapped_bytes -= idle->second;
}

void map_segment(size_t bytes) {
  const size_t size = std::max(kSegment, round_up(bytes, kHugePage));
  void* mapped = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw OutOfMemory(bytes);
  char* raw = static_cast<char*>(mapped);
  char* start = reinterpret_cast<char*>(round_up(reinterpret_cast<uintptr_t>(raw), kHugePage));
  if (start != raw) munmap(raw, start - raw);
  munmap(start + size, raw + kHugePage - start);
#ifdef MADV_HUGEPAGE
  madvise(start, size, MADV_HUGEPAGE);
#endif
  heap.add({start, size});
  mapped_bytes += size;
}

char* allocate_large(size_t bytes) {
  if (char* data = heap.take(bytes)) return data;
  unmap_idle_segments();  // all too small, so a growing program would only collect them
  map_segment(bytes);
  return heap.take(bytes);
}

void release_large(char* data) {
  if (heap.give(data) && mapped_bytes > kIdleAllowance + 4 * used.allocated) unmap_idle_segments();
}

}  // namespace

char* allocate(size_t bytes) {
  char* data;
  if (!kCaches) {
    if (posix_memalign(reinterpret_cast<void**>(&data), kLine, bytes)) throw OutOfMemory(bytes);
  } else if (bytes > kLargestSmall) {
    data = allocate_large(round_up(bytes, kLine));
  } else if (auto& cached = small[small_class(bytes)]; cached.count) {
    data = cached.pop();
  } else {
    data = static_cast<char*>(operator new(kLine << small_class(bytes), std::align_val_t{kLine}));
  }
  used.allocated += bytes;
  used.peak = std::max(used.peak, used.allocated);
  return data;
}

void release(char* data, size_t bytes) {
  used.allocated -= bytes;
  if (!kCaches) return std::free(data);
  if (bytes > kLargestSmall) return release_large(data);
  const int size_class = small_class(bytes);
  auto& cached = small[size_class];
  if (cached.count * (kLine << size_class) < kCachedPerClass) return cached.push(data);
  operator delete(data, std::align_val_t{kLine});
}

void empty_cache() {
  unmap_idle_segments();
  for (FreeList& cached : small) {
    while (cached.count) operator delete(cached.pop(), std::align_val_t{kLine});
  }
}

Usage usage() { return used; }

size_t reserved() { return mapped_bytes; }

}  // namespace wherry::allocator
