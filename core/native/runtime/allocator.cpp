// Small blocks come from free lists, one for each power of two. Large ones are cut, best fit, from segments of
// huge pages and merge again when freed: batches change size at every step, and size classes would keep a
// whole set of activations for each class.
#include "runtime/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <new>
#include <set>
#include <string>
#include <vector>

namespace wherry::allocator {
namespace {

constexpr size_t kLine = 64;
constexpr int kSmallClasses = 9;
constexpr size_t kLargestSmall = kLine << (kSmallClasses - 1);
constexpr size_t kCachedPerClass = 1 << 20;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kSegment = 64 << 20;
constexpr size_t kIdleAllowance = size_t{1} << 30;

struct OutOfMemory : std::bad_alloc {
  explicit OutOfMemory(size_t bytes)
      : message("out of memory: could not allocate " + std::to_string(bytes) + " bytes") {}
  const char* what() const noexcept override { return message.c_str(); }
  std::string message;
};

struct Block {
  size_t size;
  bool free;
  char* segment;
};

struct Heap {
  std::vector<char*> small[kSmallClasses];
  std::map<char*, Block> blocks;
  std::set<std::pair<size_t, char*>> free_blocks;
  std::map<char*, size_t> segments;
  Usage usage{};
};

Heap& heap = *new Heap;

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

int small_class(size_t bytes) { return bytes <= kLine ? 0 : 64 - __builtin_clzll((bytes - 1) / kLine); }

void unmap_idle_segments() {
  for (auto segment = heap.segments.begin(); segment != heap.segments.end();) {
    const auto [start, size] = *segment;
    if (!heap.free_blocks.erase({size, start})) {
      ++segment;
      continue;
    }
    heap.blocks.erase(start);
    heap.usage.reserved -= size;
    munmap(start, size);
    segment = heap.segments.erase(segment);
  }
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
  heap.segments[start] = size;
  heap.blocks[start] = {size, true, start};
  heap.free_blocks.insert({size, start});
  heap.usage.reserved += size;
}

char* allocate_large(size_t bytes) {
  auto fit = heap.free_blocks.lower_bound({bytes, nullptr});
  if (fit == heap.free_blocks.end()) {
    unmap_idle_segments();  // all too small, so a growing program would only collect them
    map_segment(bytes);
    fit = heap.free_blocks.lower_bound({bytes, nullptr});
  }
  const auto [size, start] = *fit;
  heap.free_blocks.erase(fit);
  Block& block = heap.blocks[start];
  if (size > bytes) {
    heap.blocks[start + bytes] = {size - bytes, true, block.segment};
    heap.free_blocks.insert({size - bytes, start + bytes});
  }
  block = {bytes, false, block.segment};
  return start;
}

void release_large(char* data) {
  auto block = heap.blocks.find(data);
  auto take_if_free = [&](auto neighbour) {
    return neighbour->second.free && neighbour->second.segment == block->second.segment &&
           heap.free_blocks.erase({neighbour->second.size, neighbour->first});
  };
  if (auto next = std::next(block); next != heap.blocks.end() && take_if_free(next)) {
    block->second.size += next->second.size;
    heap.blocks.erase(next);
  }
  if (block != heap.blocks.begin() && take_if_free(std::prev(block))) {
    std::prev(block)->second.size += block->second.size;
    block = std::prev(heap.blocks.erase(block));
  }
  block->second.free = true;
  heap.free_blocks.insert({block->second.size, block->first});
  const bool segment_idle = block->second.size == heap.segments[block->second.segment];
  if (segment_idle && heap.usage.reserved > kIdleAllowance + 4 * heap.usage.allocated) unmap_idle_segments();
}

}  // namespace

char* allocate(size_t bytes) {
  char* data;
  if (bytes > kLargestSmall) {
    data = allocate_large(round_up(bytes, kLine));
  } else if (auto& cached = heap.small[small_class(bytes)]; !cached.empty()) {
    data = cached.back();
    cached.pop_back();
  } else {
    data = static_cast<char*>(operator new(kLine << small_class(bytes), std::align_val_t{kLine}));
  }
  heap.usage.allocated += bytes;
  heap.usage.peak = std::max(heap.usage.peak, heap.usage.allocated);
  return data;
}

void release(char* data, size_t bytes) {
  heap.usage.allocated -= bytes;
  if (bytes > kLargestSmall) return release_large(data);
  const int size_class = small_class(bytes);
  auto& cached = heap.small[size_class];
  if (cached.size() * (kLine << size_class) < kCachedPerClass) return cached.push_back(data);
  operator delete(data, std::align_val_t{kLine});
}

void empty_cache() {
  unmap_idle_segments();
  for (auto& cached : heap.small) {
    for (char* data : cached) operator delete(data, std::align_val_t{kLine});
    cached.clear();
  }
}

Usage usage() { return heap.usage; }

}  // namespace wherry::allocator
