// 3 x 3 convolution and its gradients by Winograd's F(2 x 2, 3 x 3), as in Lavin and Gray (2016): each 2 x 2 tile of
// the output takes 16 products in place of 36. Its only factors are 1 and 1/2, so its rounding errors are less than
// twice the plain method's.
//
// Operands and settings are those of convolution.cpp, all in float32, with one group, a stride and dilation of 1, a
// padding of at most 2, and channels in multiples of 16.
#include <array>

#include "cpu/gemm.h"
#include "cpu/window.h"

namespace wherry {
namespace {

constexpr int kPlanes = 16;
constexpr int64_t kSkew = 16;  // floats between planes and between rows, or they would compete for a few cache sets
constexpr Format kFormat{DType::Float32, false};

template <size_t size>
using Line = std::array<Floats, size>;

// The transforms along one side. Those "of" and "to" the same thing are transposes.
constexpr auto of_image = [](Line<4> x) { return Line<4>{x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]}; };
constexpr auto of_weight = [](Line<3> x) {
  return Line<4>{x[0], (x[0] + x[2] + x[1]) * 0.5f, (x[0] + x[2] - x[1]) * 0.5f, x[2]};
};
constexpr auto to_weight = [](Line<4> x) {
  return Line<3>{x[0] + (x[1] + x[2]) * 0.5f, (x[1] - x[2]) * 0.5f, (x[1] + x[2]) * 0.5f + x[3]};
};
constexpr auto to_output = [](Line<4> x) { return Line<2>{x[0] + x[1] + x[2], x[1] - x[2] - x[3]}; };
constexpr auto of_output = [](Line<2> x) { return Line<4>{x[0], x[0] + x[1], x[0] - x[1], -x[1]}; };

#define UNROLLED _Pragma("GCC unroll 4")

// Along both sides of a square of vectors, which read(place) gives. The results go to write(place, vector).
template <size_t side, class Along, class Read, class Write>
__attribute__((always_inline)) inline void transform(Along along, Read read, Write write) {
  constexpr size_t kResults = std::tuple_size_v<decltype(along(Line<side>{}))>;
  Line<kResults> rows[side];
  Line<side> line;
  UNROLLED for (size_t y = 0; y < side; ++y) {
    UNROLLED for (size_t x = 0; x < side; ++x) line[x] = read(y * side + x);
    rows[y] = along(line);
  }
  UNROLLED for (size_t x = 0; x < kResults; ++x) {
    UNROLLED for (size_t y = 0; y < side; ++y) line[y] = rows[y][x];
    const Line<kResults> column = along(line);
    UNROLLED for (size_t y = 0; y < kResults; ++y) write(y * kResults + x, column[y]);
  }
}

struct Images {
  float* values;
  int64_t rows, columns, channels, padding;

  // The pixels of the square that starts at a tile's corner, less the padding. `outside` stands for those that are.
  template <size_t side>
  std::array<float*, side * side> square(const std::array<int64_t, 3>& tile, float* outside) const {
    std::array<float*, side * side> pixels;
    const int64_t top = 2 * tile[1] - padding, left = 2 * tile[2] - padding;
    const int64_t corner = ((tile[0] * rows + top) * columns + left) * channels;
    const bool whole = top >= 0 && left >= 0 && top + int64_t(side) <= rows && left + int64_t(side) <= columns;
#pragma GCC unroll 16
    for (size_t i = 0; i < side * side; ++i) {
      const int64_t y = i / side, x = i % side;
      const bool inside = whole || (top + y >= 0 && top + y < rows && left + x >= 0 && left + x < columns);
      pixels[i] = inside ? values + corner + (y * columns + x) * channels : outside;
    }
    return pixels;
  }
};

struct Tiling {
  int64_t images;
  Images input, output;

  int64_t across() const { return divide_up(output.columns, 2); }
  int64_t in_an_image() const { return divide_up(output.rows, 2) * across(); }
  int64_t tiles() const { return images * in_an_image(); }

  // Calls body(number from `first`, {image, row, column}, zeros) for `count` tiles.
  template <class Body>
  void for_tiles(int64_t first, int64_t count, Body body) const {
    const int64_t channels = std::max(input.channels, output.channels);
    parallel_ranges(count, rows_per_task(4 * channels), [&](int64_t from, int64_t to) {
      thread_local Scratch scratch;
      float* const zeros = scratch.take(channels);
      std::fill_n(zeros, channels, 0.0f);
      const int64_t place = (first + from) % in_an_image();
      std::array<int64_t, 3> tile{(first + from) / in_an_image(), place / across(), place % across()};
      for (int64_t number = from; number < to; ++number) {
        body(number, tile, zeros);
        if (2 * ++tile[2] < output.columns) continue;
        if (tile[2] = 0; 2 * ++tile[1] >= output.rows) tile[1] = 0, ++tile[0];
      }
    });
  }

  // Writes [plane][tile][channel + kSkew], and returns it with the size of a plane.
  std::pair<const float*, int64_t> transform_input(int64_t first, int64_t count, Scratch& scratch) const {
    const int64_t channels = input.channels, plane = (count * (channels + kSkew)) | kSkew;
    float* const planes = scratch.take(kPlanes * plane);
    for_tiles(first, count, [&, channels, plane](int64_t number, std::array<int64_t, 3> tile, float* zeros) {
      const auto pixels = input.square<4>(tile, zeros);
      float* const row = planes + number * (channels + kSkew);
      for (int64_t at = 0; at < channels; at += kLanes) {
        transform<4>(
            of_image, [&](int i) { return load(pixels[i] + at); },
            [&](int i, Floats x) { store(row + i * plane + at, x); });
      }
    });
    return {planes, plane};
  }
};

struct Settings {
  Window window;
  int64_t outputs;

  // With `back`, from the output's gradient to the image's.
  Tiling tiling(const Operand& from, const Operand& to, bool back) const {
    const Slide &down = window.down, &across = window.across;
    if (back) {
      return {window.images,
              {from.as<float>(), down.output, across.output, outputs, 2 - down.padding},
              {to.as<float>(), down.input, across.input, window.channels, 0}};
    }
    return {window.images,
            {from.as<float>(), down.input, across.input, window.channels, down.padding},
            {to.as<float>(), down.output, across.output, outputs, 0}};
  }
};

int64_t weight_plane(int64_t columns, int64_t depth) { return packed_right_size(kFormat, columns, depth) + kSkew; }

// Writes a packed right factor for each plane. With `back` the window is turned round, and the outputs are the depth.
const float* transform_weight(const Settings& settings, const Operand& weight, bool back, float* planes = nullptr) {
  const int64_t channels = settings.window.channels;
  const int64_t columns = back ? channels : settings.outputs, depth = back ? settings.outputs : channels;
  const int64_t plane = weight_plane(columns, depth);
  thread_local Scratch whole;
  if (!planes) planes = whole.take(kPlanes * plane);
  parallel_ranges(columns, kTileColumns, [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    const int64_t size = depth * kTileColumns + kSkew;
    float* const taps = scratch.take(9 * size);
    for (int tap = 0; tap < 9; ++tap) {
      const Factor factor{weight.at((back ? 8 - tap : tap) * channels), DType::Float32, back ? 1 : 9 * channels,
                          back ? 9 * channels : 1};
      pack_right(factor.from(first, 0), kFormat, last - first, depth, taps + tap * size);
    }
    for (int64_t at = 0; at < depth * kTileColumns; at += kLanes) {
      if (at % kTileColumns >= last - first) continue;
      transform<3>(
          of_weight, [&](int i) { return load(taps + i * size + at); },
          [&](int i, Floats x) { store(planes + i * plane + first * depth + at, x); });
    }
  });
  return planes;
}

void convolve(const Tiling& tiling, const float* weights, const float* bias) {
  const int64_t depth = tiling.input.channels, columns = tiling.output.channels, tiles = tiling.tiles();
  // A band's planes should stay in the cache, but a weight that does not fit there must be worth its reading.
  const bool small = depth * columns <= 1 << 12;
  const int64_t slivers = divide_up(tiles, kTileRows), pieces = divide_up(slivers, small ? 4 : 8);
  for_pieces(pieces, [&](int64_t piece, int) {
    thread_local Scratch inputs, outputs;
    const int64_t first = slivers * piece / pieces * kTileRows;
    const int64_t count = std::min(tiles, slivers * (piece + 1) / pieces * kTileRows) - first;
    const auto left = tiling.transform_input(first, count, inputs);
    const int64_t stride = columns + kSkew, plane = (count * stride) | kSkew;
    float* const sums = outputs.take(kPlanes * plane);
    parallel(kPlanes, [&](int64_t i) {
      const float *rows = left.first + i * left.second, *panels = weights + i * weight_plane(columns, depth);
      const Target target{sums + i * plane, stride};
      if (small)
        return multiply(false, Left::plain(rows, depth + kSkew, 1), Right::packed(panels, depth), target, count,
                        columns, depth);
      const Factor factor{reinterpret_cast<const char*>(rows), DType::Float32, depth + kSkew, 1};
      run_product({factor, {}, count, columns, depth, kFormat, target, panels}, 1);
    });
    tiling.for_tiles(first, count, [&, columns, plane](int64_t number, std::array<int64_t, 3> tile, float* unused) {
      const auto pixels = tiling.output.square<2>(tile, unused);
      const float* const row = sums + number * stride;
      for (int64_t at = 0; at < columns; at += kLanes) {
        const Floats shift = bias ? load(bias + at) : Floats{};
        transform<4>(
            to_output, [&](int i) { return load(row + i * plane + at); },
            [&](int i, Floats x) { store(pixels[i] + at, x + shift); });
      }
    });
  });
}

}  // namespace

WHERRY_KERNEL(winograd_pack) {
  transform_weight(settings_of<Settings>(call), call.operands[0], false, call.operands[1].as<float>());
}

WHERRY_KERNEL(winograd) {
  const Settings& settings = settings_of<Settings>(call);
  convolve(settings.tiling(call.operands[0], call.operands[3], false),
           call.prepared ? reinterpret_cast<const float*>(call.prepared)
                         : transform_weight(settings, call.operands[1], false),
           call.operands[2].as<float>());
}

WHERRY_KERNEL(winograd_image) {
  const Settings& settings = settings_of<Settings>(call);
  convolve(settings.tiling(call.operands[0], call.operands[2], true),
           transform_weight(settings, call.operands[1], true), nullptr);
}

WHERRY_KERNEL(winograd_weight) {
  const Tiling tiling = settings_of<Settings>(call).tiling(call.operands[0], call.operands[1], false);
  const Operand& result = call.operands[2];
  const int64_t rows = tiling.input.channels, columns = tiling.output.channels, size = rows * columns;
  const int64_t slabs = result.size(0);
  for_pieces(slabs, [&](int64_t slab, int) {
    thread_local Scratch inputs, gradients, totals;
    const int64_t start = tiling.tiles() * slab / slabs, end = tiling.tiles() * (slab + 1) / slabs;
    const int64_t band = divide_up(end - start, divide_up(end - start, std::clamp<int64_t>(rows, 64, 256)));
    float* const sums = totals.take(kPlanes * (size + kSkew));
    for (int64_t first = start; first < end; first += band) {
      const int64_t count = std::min(band, end - first), plane = weight_plane(columns, count);
      const auto left = tiling.transform_input(first, count, inputs);
      float* const right = gradients.take(kPlanes * plane);
      tiling.for_tiles(
          first, count, [&, columns, count, plane](int64_t number, std::array<int64_t, 3> tile, float* zeros) {
            const auto pixels = tiling.output.square<2>(tile, zeros);
            for (int64_t at = 0; at < columns; at += kLanes) {
              float* const packed = right + (at / kTileColumns * count + number) * kTileColumns + at % kTileColumns;
              transform<2>(
                  of_output, [&](int i) { return load(pixels[i] + at); },
                  [&](int i, Floats x) { store(packed + i * plane, x); });
            }
          });
      parallel(kPlanes, [&](int64_t i) {
        const Factor factor{reinterpret_cast<const char*>(left.first + i * left.second), DType::Float32, 1,
                            rows + kSkew};
        float* const own = sums + i * (size + kSkew);
        Product product{
            factor,           {}, rows, columns, count, kFormat, {own, columns, first > start ? own : nullptr, columns},
            right + i * plane};
        product.left_is_cached = true;
        run_product(product, 1);
      });
    }
    float* const taps = result.as<float>() + slab * 9 * size;
    parallel_ranges(size, kGrain / 4, [&, size](int64_t at, int64_t last) {
      for (; at < last; at += kLanes) {
        transform<4>(
            to_weight, [&](int i) { return load(sums + i * (size + kSkew) + at); },
            [&](int i, Floats x) { store(taps + i * size + at, x); });
      }
    });
  });
}

}  // namespace wherry
