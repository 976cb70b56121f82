#include "runtime/heap.h"

namespace wherry {

// Whole or not at all.
void Heap::add_free(char* start, size_t size, char* segment) {
  FreeBlocks entry{{size, start}};
  blocks_[start] = {size, segment};
  free_blocks_.merge(entry);
}

void Heap::add(Segment segment) {
  const auto [start, size] = segment;
  segments_[start] = size;
  add_free(start, size, start);
}

char* Heap::take(size_t bytes) {
  const auto fit = free_blocks_.lower_bound({bytes, nullptr});
  if (fit == free_blocks_.end()) return nullptr;
  const auto [size, start] = *fit;
  Block& block = blocks_[start];
  if (size > bytes) add_free(start + bytes, size - bytes, block.segment);
  block.size = bytes, block.entry = free_blocks_.extract(fit);
  return start;
}

bool Heap::give(char* data) {
  auto block = blocks_.find(data);
  FreeBlocks::node_type entry = std::move(block->second.entry);
  auto take_if_free = [&](auto neighbour) {
    return !neighbour->second.entry && neighbour->second.segment == block->second.segment &&
           free_blocks_.erase({neighbour->second.size, neighbour->first});
  };
  if (auto next = std::next(block); next != blocks_.end() && take_if_free(next)) {
    block->second.size += next->second.size;
    blocks_.erase(next);
  }
  if (block != blocks_.begin() && take_if_free(std::prev(block))) {
    std::prev(block)->second.size += block->second.size;
    block = std::prev(blocks_.erase(block));
  }
  entry.value() = {block->second.size, block->first};
  free_blocks_.insert(std::move(entry));
  return block->second.size == segments_[block->second.segment];
}

std::optional<Heap::Segment> Heap::remove_idle() {
  for (const auto [start, size] : segments_) {
    if (!free_blocks_.erase({size, start})) continue;
    blocks_.erase(start), segments_.erase(start);
    return Segment{start, size};
  }
  return std::nullopt;
}

}  // namespace wherry
