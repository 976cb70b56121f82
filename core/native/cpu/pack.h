// Brings the factors of a product into the order and the precision that the register tile reads.
#pragma once

#include "cpu/tile.h"

namespace wherry {

// A factor as lines that run along the summed axis: the rows of the left one, the columns of the right one.
struct Factor {
  const char* data;
  DType dtype;
  int64_t line_stride, depth_stride;

  Factor from(int64_t line, int64_t depth) const {
    return {data + (line * line_stride + depth * depth_stride) * item_size(dtype), dtype, line_stride, depth_stride};
  }
};

// The dtype that factors are rounded to, and how words hold them.
struct Format {
  DType precision;
  bool pairs;

  static Format best(DType precision) { return {precision, kHasPairs && precision == DType::BFloat16}; }
  int64_t words(int64_t depth) const { return pairs ? (depth + 1) / 2 : depth; }
  bool stores(DType dtype) const { return dtype == precision && (pairs || dtype == DType::Float32); }
};

// Whether the lines are arrays of words as they lie.
bool is_packed(const Factor& factor, Format format, int64_t depth);

// The first line as words: where it lies if it is packed, and otherwise in `buffer`.
const float* line_words(const Factor& factor, Format format, int64_t depth, float* buffer);

// Writes [panel][word][kTileColumns]. Columns past the last are zero up to a whole vector.
void pack_right(const Factor& factor, Format format, int64_t columns, int64_t depth, float* panels);

// Writes whole slivers, in an order that depends on how the factor lies; packed_left says how to read them.
void pack_left(const Factor& factor, Format format, int64_t rows, int64_t depth, float* words);
Left packed_left(const Factor& factor, const float* words, int64_t depth_words);

}  // namespace wherry
