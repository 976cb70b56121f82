#include "cpu/tile.h"

#include <array>

namespace wherry {
namespace {

using TileKernel = void (*)(const Left&, const Right&, const Target&, int64_t depth);

#define UNROLLED _Pragma("GCC unroll 8")

template <bool pairs, int rows, int vectors, bool fetches = false>
void tile(const Left& left, const Right& right, const Target& target, int64_t depth) {
  Floats sums[rows][vectors];
  const float* a[rows];
  UNROLLED for (int row = 0; row < rows; ++row) {
    a[row] = left.words + row * left.row_stride;
    UNROLLED for (int v = 0; v < vectors; ++v) sums[row][v] = Floats{};
    UNROLLED for (int at = 0; at < vectors * kLanes; at += 16) {
      __builtin_prefetch(target.values + row * target.stride + at, 1);
    }
  }
  const float* b = right.words;
  const int64_t a_step = left.depth_stride, b_step = right.depth_stride;
  const char* ahead = right.ahead;
  const int64_t ahead_step = right.ahead_step;
#pragma GCC unroll 2
  for (int64_t k = 0, at = 0; k < depth; ++k, at += a_step, b += b_step) {
    if constexpr (fetches) {
      UNROLLED for (int line = 0; line < kTileColumns * 4; line += 128) __builtin_prefetch(ahead + line / 2, 0, 2);
      ahead += ahead_step;
    }
    Floats columns[vectors];
    UNROLLED for (int v = 0; v < vectors; ++v) columns[v] = load(b + v * kLanes);
    UNROLLED for (int row = 0; row < rows; ++row) {
      const Floats factor = splat(a[row] + at);
      UNROLLED for (int v = 0; v < vectors; ++v) {
        Floats& sum = sums[row][v];
        sum = pairs ? multiply_add_pairs(factor, columns[v], sum) : multiply_add(factor, columns[v], sum);
      }
    }
  }
  const Target out = target;
  UNROLLED for (int row = 0; row < rows; ++row) {
    UNROLLED for (int v = 0; v < vectors; ++v) {
      if (out.addend) sums[row][v] += load(out.addend + row * out.addend_stride + v * kLanes);
      store(out.values + row * out.stride + v * kLanes, sums[row][v]);
    }
  }
}

template <bool pairs, size_t... shapes>
constexpr std::array<TileKernel, sizeof...(shapes)> make_tiles(std::index_sequence<shapes...>) {
  return {tile<pairs, shapes / kTileVectors + 1, shapes % kTileVectors + 1>...};
}

constexpr auto kShapes = std::make_index_sequence<kTileRows * kTileVectors>();
constexpr std::array kTiles = {make_tiles<false>(kShapes), make_tiles<kHasPairs>(kShapes)};

template <bool pairs, size_t... rows>
constexpr std::array<TileKernel, sizeof...(rows)> make_fetching_tiles(std::index_sequence<rows...>) {
  return {tile<pairs, rows + 1, kTileVectors, true>...};
}

constexpr auto kHeights = std::make_index_sequence<kTileRows>();
constexpr std::array kFetchingTiles = {make_fetching_tiles<false>(kHeights), make_fetching_tiles<kHasPairs>(kHeights)};

// A tile that ends inside a vector goes through a buffer.
void ragged_tile(TileKernel kernel, const Left& left, const Right& right, const Target& target, int rows, int columns,
                 int64_t depth) {
  alignas(64) float buffer[kTileRows][kTileColumns];
  kernel(left, right, {buffer[0], kTileColumns}, depth);
  for (int row = 0; row < rows; ++row) {
    const float* addend = target.addend ? target.addend + row * target.addend_stride : nullptr;
    float* values = target.values + row * target.stride;
    for (int i = 0; i < columns; ++i) values[i] = addend ? buffer[row][i] + addend[i] : buffer[row][i];
  }
}

}  // namespace

void multiply(bool pairs, Left left, Right right, Target target, int64_t rows, int64_t columns, int64_t depth) {
  for (int64_t row = 0; row < rows; row += kTileRows, left.words += left.sliver_stride) {
    const int height = std::min<int64_t>(kTileRows, rows - row);
    Right panel = right;
    for (int64_t column = 0; column < columns; column += kTileColumns, panel.words += panel.panel_stride) {
      const int width = std::min<int64_t>(kTileColumns, columns - column);
      const TileKernel kernel = right.ahead && width == kTileColumns
                                    ? kFetchingTiles[pairs][height - 1]
                                    : kTiles[pairs][(height - 1) * kTileVectors + (width - 1) / kLanes];
      const Target part{target.values + row * target.stride + column, target.stride,
                        target.addend ? target.addend + row * target.addend_stride + column : nullptr,
                        target.addend_stride};
      width % kLanes ? ragged_tile(kernel, left, panel, part, height, width, depth) : kernel(left, panel, part, depth);
    }
  }
}

}  // namespace wherry
