#include "runtime/heap.h"

namespace wherry {

void Heap::add(Segment segment) {
  const auto [start, size] = segment;
  segments_[start] = size;
  blocks_[start] = {size, true, start};
  free_blocks_.insert({size, start});
}

char* Heap::take(size_t bytes) {
  const auto fit = free_blocks_.lower_bound({bytes, nullptr});
  if (fit == free_blocks_.end()) return nullptr;
  const auto [size, start] = *fit;
  free_blocks_.erase(fit);
  Block& block = blocks_[start];
  if (size > bytes) {
    blocks_[start + bytes] = {size - bytes, true, block.segment};
    free_blocks_.insert({size - bytes, start + bytes});
  }
  block = {bytes, false, block.segment};
  return start;
}

bool Heap::give(char* data) {
  auto block = blocks_.find(data);
  auto take_if_free = [&](auto neighbour) {
    return neighbour->second.free && neighbour->second.segment == block->second.segment &&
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
  block->second.free = true;
  free_blocks_.insert({block->second.size, block->first});
  return block->second.size == segments_[block->second.segment];
}

std::vector<Heap::Segment> Heap::remove_idle() {
  std::vector<Segment> idle;
  for (const auto [start, size] : segments_) {
    if (free_blocks_.erase({size, start})) idle.push_back({start, size});
  }
  for (const auto& [start, size] : idle) blocks_.erase(start), segments_.erase(start);
  return idle;
}

}  // namespace wherry
