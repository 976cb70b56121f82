// A linear layer on integers. wherry/_ops/integers.py describes the weight, and how the input is rounded.
//
// In each group of the depth one factor has an offset, which meets the other's total. So a group adds
//   row.scale * column.scale * (the codes' dot product) + row.term * column.term.
#include <array>
#include <numeric>

#include "cpu/bytes.h"
#include "cpu/convert.h"

namespace wherry {
namespace {

constexpr int kPanel = 16, kRun = 4 * kPanel;  // columns
constexpr int kRows = 4, kVectors = kLanes == 8 ? 2 : 4, kColumns = kVectors * kLanes;
constexpr int kStep = 8;  // of the depth
constexpr int64_t kBlockRows = 96, kWorkPerTask = 1 << 17, kAhead = 2048;

struct Settings {
  int64_t rows, columns, depth, groups, group_size, nibbles;
  int64_t activation;  // a float32 loop, or 0
};

struct Factors {
  float scale, term;
};

// The smallest and the largest of the values and 0. As integers, the bits of floats of one sign keep their order, and
// those of NaN come last, so NaN is never lost.
std::pair<float, float> range_of(const float* values, int64_t count) {
  uint32_t lowest = 1u << 31;
  int32_t highest = 0;
  for (int64_t i = 0; i < count; ++i) {
    lowest = std::max(lowest, reinterpret<uint32_t>(values[i]));
    highest = std::max(highest, reinterpret<int32_t>(values[i]));
  }
  return {reinterpret<float>(lowest), reinterpret<float>(highest)};
}

// Writes `size` codes for `count` values. They are signed if the weight has the offset.
template <bool nibbles>
Factors round_group(const float* values, int64_t count, int64_t size, uint8_t* __restrict codes) {
  const auto [low, high] = range_of(values, count);
  const float scale = std::max(nibbles ? std::max(high, -low) / 127 + (high - low) * 0 : (high - low) / 255, 1e-30f);
  const float inverse = 1 / scale, origin = nibbles ? 0 : low;
  constexpr float kShift = 0x1.8p23f;  // adding it leaves the nearest integer in the lowest bits
  constexpr int kFirst = !nibbles && kSignedPairs ? -128 : 0;
  int32_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t code =
        reinterpret<uint32_t>((values[i] - origin) * inverse + kShift) - reinterpret<uint32_t>(kShift);
    codes[i] = code + kFirst, total += code;
  }
  std::fill(codes + count, codes + size, 0);
  return {scale, nibbles ? scale * total : low - kFirst * scale};
}

struct Tile {
  const uint8_t* rows;  // [row][group][group_size]
  const Factors* row_factors;
  const char* weight;    // [panel][step][1 or 2 words][kPanel][4]
  const float* factors;  // [panel][group][scale or term][kPanel]
  int64_t groups, group_size;
  float* sums;  // [row][kRun]
};

#define UNROLLED _Pragma("GCC unroll 4")

template <Bytes way, bool nibbles, int rows>
void multiply_tile(const Tile& given) {
  const Tile tile = given;  // which no store can then change
  constexpr int64_t kWordBytes = 4 * kPanel, kStepBytes = nibbles ? kWordBytes : 2 * kWordBytes;
  const int64_t groups = tile.groups, depth = groups * tile.group_size, panel_bytes = depth / kStep * kStepBytes;
  const uint8_t* codes = tile.rows;
  const char* weight = tile.weight;
  for (int64_t group = 0; group < groups; ++group) {
    Ints dots[rows][kVectors] = {};
    for (const uint8_t* end = codes + tile.group_size; codes < end; codes += kStep, weight += kStepBytes) {
      Words columns[kVectors][2];
      UNROLLED for (int v = 0; v < kVectors; ++v) {
        const char* at = weight + v * kLanes / kPanel * panel_bytes + v * kLanes % kPanel * 4;
        if (v * kLanes % kPanel == 0) __builtin_prefetch(at + kAhead);
        if (v * kLanes % kPanel == 0 && !nibbles) __builtin_prefetch(at + kAhead + kWordBytes);
        const Words first = load<Words>(at);
        columns[v][0] = nibbles ? first & 0x0f0f0f0f : first;
        columns[v][1] = nibbles ? first >> 4 & 0x0f0f0f0f : load<Words>(at + kWordBytes);
      }
      UNROLLED for (int row = 0; row < rows; ++row) {
        const uint8_t* at = codes + row * depth;
        const Words line[2] = {reinterpret<Words>(splat(at)), reinterpret<Words>(splat(at + 4))};
        UNROLLED for (int v = 0; v < kVectors; ++v) {
          Ints& dot = dots[row][v];
          dot =
              nibbles ? multiply_add_bytes<way>(columns[v], line, dot) : multiply_add_bytes<way>(line, columns[v], dot);
        }
      }
    }
    UNROLLED for (int v = 0; v < kVectors; ++v) {
      const float* at = tile.factors + (v * kLanes / kPanel * groups + group) * 2 * kPanel + v * kLanes % kPanel;
      UNROLLED for (int row = 0; row < rows; ++row) {
        const Factors& own = tile.row_factors[row * groups + group];
        float* const sums = tile.sums + row * kRun + v * kLanes;
        const Floats sum = multiply_add(splat(&own.term), load(at + kPanel), load(sums));
        store(sums, multiply_add(__builtin_convertvector(dots[row][v], Floats), splat(&own.scale) * load(at), sum));
      }
    }
  }
}

using Tiles = std::array<void (*)(const Tile&), kRows>;

template <Bytes way, bool nibbles>
constexpr Tiles kTiles = {multiply_tile<way, nibbles, 1>, multiply_tile<way, nibbles, 2>,
                          multiply_tile<way, nibbles, 3>, multiply_tile<way, nibbles, 4>};

template <bool nibbles>
const Tiles& tiles_for(Bytes way) {
  return way == Bytes::Dotted   ? kTiles<Bytes::Dotted, nibbles>
         : way == Bytes::Paired ? kTiles<Bytes::Paired, nibbles>
                                : kTiles<Bytes::Widened, nibbles>;
}

// Rounds its own rows, so that they lie in this core's cache, and takes them past its columns.
void run_block(const Call& call, int64_t first_row, int64_t rows, int64_t first_column, int64_t last_column) {
  const Settings& settings = settings_of<Settings>(call);
  const Operand &input = call.operands[0], &weight = call.operands[1], &factors = call.operands[2];
  const Operand &bias = call.operands[4], &output = call.operands[5];
  const int64_t groups = settings.groups, size = settings.group_size, depth = groups * size;
  const Tiles& tiles =
      settings.nibbles ? tiles_for<true>(fastest_bytes(true)) : tiles_for<false>(fastest_bytes(*call.operands[3].data));
  thread_local Scratch scratch;
  float* const sums = scratch.take(rows * (kRun + 2 * groups + depth / 4) + depth);
  float* const buffer = sums + rows * kRun;
  Factors* const row_factors = reinterpret_cast<Factors*>(buffer + depth);
  uint8_t* const codes = reinterpret_cast<uint8_t*>(row_factors + rows * groups);
  for (int64_t row = 0; row < rows; ++row) {
    const float* values = read_floats(input, (first_row + row) * settings.depth, settings.depth, buffer);
    for (int64_t group = 0; group < groups; ++group) {
      row_factors[row * groups + group] =
          (settings.nibbles ? round_group<true> : round_group<false>)(values + group * size,
                                                                      std::min(size, settings.depth), size,
                                                                      codes + row * depth + group * size);
    }
  }
  for (int64_t run = first_column; run < last_column; run += kRun) {
    const int64_t width = std::min<int64_t>(kRun, last_column - run);
    alignas(64) float start[kRun] = {};
    if (bias) std::copy_n(bias.as<float>() + run, width, start);
    for (int64_t row = 0; row < rows; ++row) std::memcpy(sums + row * kRun, start, sizeof start);
    for (int64_t column = run; column < run + width; column += kColumns) {
      for (int64_t row = 0; row < rows; row += kRows) {
        tiles[std::min<int64_t>(kRows, rows - row) - 1](
            {codes + row * depth, row_factors + row * groups, weight.data + (column * depth >> settings.nibbles),
             factors.as<float>() + column * groups * 2, groups, size, sums + row * kRun + column - run});
      }
    }
    char* const arrays[] = {reinterpret_cast<char*>(sums), reinterpret_cast<char*>(sums)};
    if (settings.activation) reinterpret_cast<Loop>(settings.activation)(arrays, rows * kRun);
    for (int64_t row = 0; row < rows; ++row) {
      float* const results = output.as<float>() + (first_row + row) * settings.columns + run;
      width == kRun ? std::memcpy(results, sums + row * kRun, sizeof start)
                    : std::memcpy(results, sums + row * kRun, width * sizeof(float));
    }
  }
}

}  // namespace

// Operands: codes [rows, bytes]; the same in panels, each group's total as a float, and each row's heaviest quad.
WHERRY_KERNEL(integer_panels) {
  const Operand &source = call.operands[0], &panels = call.operands[1], &totals = call.operands[2];
  const bool nibbles = source.dtype() == DType::UInt8;
  const int64_t rows = source.size(0), bytes = source.size(1), words = panels.size(1), groups = totals.size(1);
  parallel_ranges(panels.size(0) * kPanel, kPanel * rows_per_task(kPanel * bytes), [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    int8_t* const line = scratch.take<int8_t>(4 * words);
    for (int64_t row = first; row < last; ++row) {
      std::fill_n(line, 4 * words, 0);
      if (row < rows) std::memcpy(line, source.data + row * bytes, bytes);
      uint32_t* const target = panels.as<uint32_t>() + row / kPanel * words * kPanel + row % kPanel;
      for (int64_t word = 0; word < words; ++word) {
        const uint32_t four = load<uint32_t>(line + 4 * word);
        auto spread = [](uint32_t x) { return (x & 15) | (x & 0xf0) << 4 | (x & 0xf00) << 8 | (x & 0xf000) << 12; };
        target[word * kPanel] = nibbles ? spread(four) | spread(four >> 16) << 4 : four;
      }
      if (row >= rows) continue;
      for (int64_t group = 0, size = 4 * words / groups; group < groups; ++group) {
        totals.as<float>()[row * groups + group] =
            nibbles ? 0 : std::accumulate(line + group * size, line + (group + 1) * size, 0);
      }
      int heaviest = 0;
      for (int64_t at = 0; at < 4 * words && !nibbles; at += kStep) {
        for (const int8_t* x : {line + at, line + at + 2}) {
          const int size = std::abs(x[0]) + std::abs(x[1]) + std::abs(x[4]) + std::abs(x[5]);
          heaviest = std::max(heaviest, (size + std::abs(x[0] + x[1] + x[4] + x[5])) / 2);
        }
      }
      call.operands[3].as<int32_t>()[row] = heaviest;
    }
  });
}

// Operands: input, codes, factors, whether the codes fit sums of 16 bits, bias; output.
WHERRY_KERNEL(integer_linear) {
  const Settings& settings = settings_of<Settings>(call);
  const int64_t rows = settings.rows, runs = divide_up(settings.columns, kRun), slivers = divide_up(rows, kRows);
  if (!rows || !runs) return;
  const double work = double(std::max<int64_t>(rows, 4)) * settings.columns * settings.depth;
  const int64_t threads = std::clamp<double>(work / kWorkPerTask, 1, wherry_host.threads());
  // Cutting rows repeats the reading of the weight, and cutting columns the rounding of the input.
  const int64_t blocks = divide_up(rows, kBlockRows);
  const int64_t row_parts = rows >= 6 * kRows * threads ? round_up(blocks, threads) : blocks;
  const int64_t column_parts = row_parts % threads ? std::min(runs, threads) : 1;
  parallel(row_parts * column_parts, [&](int64_t task) {
    const int64_t down = task / column_parts, across = task % column_parts;
    const int64_t first = slivers * down / row_parts * kRows;
    run_block(call, first, std::min(rows, slivers * (down + 1) / row_parts * kRows) - first,
              runs * across / column_parts * kRun,
              std::min(settings.columns, runs * (across + 1) / column_parts * kRun));
  });
}

}  // namespace wherry
