// The register tile under every product. It works on 32-bit words: a float, or two bf16 next to each other in depth.
#pragma once

#include "cpu/simd.h"

namespace wherry {

#if WHERRY_LANES == 16 || defined(__aarch64__)
constexpr int kTileVectors = 4;  // 32 registers
#else
constexpr int kTileVectors = 2;
#endif
constexpr int kTileRows = 6;
constexpr int kTileColumns = kTileVectors * kLanes;

// The left factor, in slivers of kTileRows rows.
struct Left {
  const float* words;
  int64_t row_stride, depth_stride, sliver_stride;

  static Left plain(const float* words, int64_t row_stride, int64_t depth_stride) {
    return {words, row_stride, depth_stride, kTileRows * row_stride};
  }
};

// The right factor, in panels of kTileColumns contiguous columns. It can be read up to a whole vector.
struct Right {
  const float* words;
  int64_t depth_stride, panel_stride;
  const char* ahead = nullptr;  // memory to fetch meanwhile, so many bytes at each step of the depth
  int64_t ahead_step = 0;

  static Right plain(const float* words, int64_t depth_stride) { return {words, depth_stride, kTileColumns}; }
  static Right packed(const float* words, int64_t depth) { return {words, kTileColumns, depth * kTileColumns}; }
};

struct Target {
  float* values;
  int64_t stride;
  const float* addend = nullptr;  // may be `values`; a stride of 0 makes it a bias
  int64_t addend_stride = 0;

  // `part`, with this target's addend from that row and column on.
  Target adding_from(int64_t row, int64_t column, Target part) const {
    return {part.values, part.stride, addend ? addend + row * addend_stride + column : nullptr, addend_stride};
  }

  static Target accumulating(float* values, int64_t stride) { return {values, stride, values, stride}; }
};

// target = left x right + addend, on this thread. `depth` counts words.
void multiply(bool pairs, Left left, Right right, Target target, int64_t rows, int64_t columns, int64_t depth);

}  // namespace wherry
