// The matrix product, threaded and blocked for the caches.
#pragma once

#include <functional>

#include "cpu/pack.h"

namespace wherry {

// Sees each finished run of sums while it is in the first-level cache: (row, column, sums, count).
using Epilogue = std::function<void(int64_t, int64_t, float*, int64_t)>;

struct Product {
  Factor left, right;
  int64_t rows, columns, depth;
  Format format;
  Target target;                  // if its values are null, only the epilogue sees the sums
  const float* panels = nullptr;  // the right factor from pack_whole_right
  Epilogue epilogue;
  bool left_is_cached = false;  // so it is read where it lies, even across its rows
};

void run_product(const Product& product, int threads);

int64_t packed_right_size(Format format, int64_t columns, int64_t depth);
void pack_whole_right(const Factor& right, Format format, int64_t columns, int64_t depth, float* panels);

}  // namespace wherry
