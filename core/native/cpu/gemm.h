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
  Factor stored = {};           // where the epilogue puts the sums, so that those lines are fetched in time
  bool left_is_cached = false;  // so it is read where it lies, even across its rows
};

void run_product(const Product& product, int threads);

// With enough pieces each runs on one thread. With few, they run in turn and their products are threaded.
template <class Body>
void for_pieces(int64_t pieces, Body body) {
  const int threads = wherry_host.threads();
  if (pieces % threads == 0 || pieces >= 4 * threads) return parallel(pieces, [&](int64_t piece) { body(piece, 1); });
  for (int64_t piece = 0; piece < pieces; ++piece) body(piece, threads);
}

int64_t packed_right_size(Format format, int64_t columns, int64_t depth);
void pack_whole_right(const Factor& right, Format format, int64_t columns, int64_t depth, float* panels);

}  // namespace wherry
