// Cuts blocks, best fit, from segments of memory, and merges them again when they are freed: batches change size at
// every step, and size classes would keep a whole set of activations for each class. It never touches the memory.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>

namespace wherry {

struct Usage {
  size_t allocated;  // held by tensors
  size_t peak;       // the most that they have held
};

inline size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

class Heap {
 public:
  using Segment = std::pair<char*, size_t>;

  void add(Segment segment);
  char* take(size_t bytes);              // null if no free block is large enough
  bool give(char* data);                 // whether its whole segment is now idle
  std::optional<Segment> remove_idle();  // one, if there is any

 private:
  using FreeBlocks = std::set<std::pair<size_t, char*>>;

  struct Block {
    size_t size;
    char* segment;
    FreeBlocks::node_type entry;  // its own while it is in use, so that giving it back allocates nothing
  };

  void add_free(char* start, size_t size, char* segment);

  std::map<char*, Block> blocks_;
  FreeBlocks free_blocks_;
  std::map<char*, size_t> segments_;
};

}  // namespace wherry
