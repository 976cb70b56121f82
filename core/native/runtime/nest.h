// Loop nests over broadcast operands, and the geometry of basic indexing.
#pragma once

#include <optional>
#include <vector>

#include "runtime/layout.h"

namespace wherry {

// The fewest loops that walk the last layout in memory order, with the others broadcast to it:
// the rank (at least 1), the sizes, then the strides of each layout.
std::vector<int64_t> loop_nest(const std::vector<Layout*>& layouts);

struct Window {
  Ref<Layout> layout;
  int64_t shift;  // from the source's first element
};

// The view that integers, slices, None and ... select, or nothing if the key holds anything else.
std::optional<Window> basic_index(const Layout& source, PyObject* key);

}  // namespace wherry
