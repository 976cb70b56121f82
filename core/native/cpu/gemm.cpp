// A task owns a block of the result. For each stretch of the depth it packs its columns of the right factor into
// the second-level cache, then takes the left factor past them one sliver at a time.
#include "cpu/gemm.h"

namespace wherry {
namespace {

constexpr int64_t kMaxStretch = 640;                               // words; a sliver takes half of a 32 KB cache
constexpr int64_t kBlockBytes = (kLanes == 16 ? 512 : 256) << 10;  // half of the second-level cache
constexpr int64_t kMaxBandRows = 256 * kTileRows;
constexpr int64_t kTallBand = 32 * kTileRows;  // rows that repay packing the right factor once more
constexpr int64_t kBandBytes = 16 << 20;
constexpr int64_t kDeep = 128;  // words
constexpr int64_t kStreamedRows = 32;
constexpr int64_t kWorkPerTask = 1 << 17;  // multiplications

// Depends on the depth alone, so each sum is taken in the same order however the result is divided.
int64_t stretch_of(Format format, int64_t depth) {
  const int64_t words = std::max<int64_t>(format.words(depth), 1);
  return round_up(divide_up(words, divide_up(words, kMaxStretch)), 16) * (format.pairs ? 2 : 1);
}

struct Range {
  int64_t first, count;
};

// Part `index` of `parts` nearly equal ones, each of whole units.
Range share(int64_t total, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = divide_up(total, unit), first = units * index / parts * unit;
  return {first, std::min(total, units * (index + 1) / parts * unit) - first};
}

Right right_block(const Product& product, Range columns, int64_t start, int64_t depth, bool few_rows) {
  const Format format = product.format;
  if (product.panels) {
    const int64_t words = format.words(product.depth);
    return Right::packed(product.panels + columns.first * words + format.words(start) * kTileColumns, words);
  }
  const Factor right = product.right.from(columns.first, start);
  if (few_rows && !format.pairs && format.stores(right.dtype) && right.line_stride == 1 &&
      columns.count % kLanes == 0) {
    return Right::plain(reinterpret_cast<const float*>(right.data), right.depth_stride);
  }
  thread_local Scratch scratch;
  float* panels = scratch.take(packed_right_size(format, columns.count, depth));
  pack_right(right, format, columns.count, depth, panels);
  return Right::packed(panels, format.words(depth));
}

// With few slivers, a packed factor's arrival from memory is a real share of the work. So its panels are used
// one at a time, in the order in which they lie, and each sliver fetches its share of what comes next.
void run_streaming(const Product& product, Left left, Range rows, Range columns) {
  const Target& whole = product.target;
  const Format format = product.format;
  const int64_t words = format.words(product.depth), stretch = format.words(stretch_of(format, product.depth));
  const int64_t stride = whole.values ? whole.stride : round_up(columns.count, 16);
  thread_local Scratch scratch;
  float* const sums =
      whole.values ? whole.values + rows.first * stride + columns.first : scratch.take(rows.count * stride);
  const int64_t step = divide_up(kTileColumns * sizeof(float), divide_up(rows.count, kTileRows));
  for (int64_t column = 0; column < columns.count; column += kTileColumns) {
    for (int64_t start = 0; start < words; start += stretch) {
      const int64_t depth = std::min(stretch, words - start);
      Right right = Right::packed(product.panels + (columns.first + column) * words + start * kTileColumns, words);
      right.ahead = reinterpret_cast<const char*>(right.words + depth * kTileColumns), right.ahead_step = step;
      Left sliver = left;
      sliver.words += start * left.depth_stride;
      for (int64_t row = 0; row < rows.count; row += kTileRows, sliver.words += left.sliver_stride) {
        Target target = Target::accumulating(sums + row * stride + column, stride);
        if (start == 0) target = whole.adding_from(rows.first + row, columns.first + column, target);
        multiply(format.pairs, sliver, right, target, std::min<int64_t>(kTileRows, rows.count - row),
                 std::min<int64_t>(kTileColumns, columns.count - column), depth);
        right.ahead += step * depth;
      }
    }
  }
  for (int64_t row = 0; product.epilogue && row < rows.count; ++row) {
    product.epilogue(rows.first + row, columns.first, sums + row * stride, columns.count);
  }
}

// A sliver's lines are too short for the hardware to follow, so each run of tiles fetches its share of the next one's.
void run_sliver(bool pairs, Left left, Right right, Target target, Factor stored, int64_t rows, int64_t columns,
                int64_t words) {
  constexpr int64_t kRun = 64;  // columns
  const int64_t share = round_up(divide_up(words, divide_up(columns, kRun)), 16), size = item_size(stored.dtype);
  const int64_t line = left.depth_stride == 1 ? left.row_stride : left.depth_stride == kTileRows ? words : 0;
  for (int64_t column = 0, word = 0; column < columns; column += kRun, word += share) {
    const int64_t width = std::min(kRun, columns - column);
    for (int row = 0; line && row < kTileRows; ++row)
      fetch_ahead(left.words + left.sliver_stride + row * line + word, 4 * std::min(share, words - word));
    for (int row = kTileRows; stored.data && row < 2 * kTileRows; ++row)
      fetch_ahead(stored.data + (row * stored.line_stride + column) * size, width * size);
    multiply(pairs, left, right, target.adding_from(0, column, {target.values + column, target.stride}), rows, width,
             words);
    right.words += kRun / kTileColumns * right.panel_stride;
  }
}

// `left` starts at the block's first row.
void run_block(const Product& product, Left left, Range rows, Range columns) {
  const bool large = product.columns * product.depth > (1 << 16);
  const int64_t stretch = stretch_of(product.format, product.depth);
  const bool left_stays =
      rows.count <= 8 * kTileRows || rows.count * product.format.words(stretch) * 4 <= kBlockBytes * 2 / 3;
  if (product.panels && large && rows.count > kTileRows && left_stays)
    return run_streaming(product, left, rows, columns);
  const Target& whole = product.target;
  const bool one_stretch = product.depth <= stretch;
  thread_local Scratch scratch;
  const int64_t stride = whole.values ? whole.stride : round_up(columns.count, 16);
  float* const sums = whole.values ? whole.values + rows.first * stride + columns.first
                                   : scratch.take((one_stretch ? kTileRows : rows.count) * stride);
  // Reading a large factor where it lies would touch a page for each vector.
  const bool few_rows = rows.count <= 2 * kTileRows && !large;

  const Factor stored =
      whole.values ? Factor{reinterpret_cast<const char*>(whole.values), DType::Float32, stride, 1} : product.stored;

  int64_t start = 0;
  do {
    const int64_t depth = std::min(stretch, product.depth - start);
    // A tile fetches its own target, which is in time if it is deep.
    const bool stores =
        whole.values ? product.format.words(depth) < kDeep : stored.data && start + depth == product.depth;
    const Right right = right_block(product, columns, start, depth, few_rows);
    Left sliver = left;
    sliver.words += product.format.words(start) * left.depth_stride;
    for (int64_t row = 0; row < rows.count; row += kTileRows, sliver.words += left.sliver_stride) {
      const int64_t height = std::min<int64_t>(kTileRows, rows.count - row);
      Target target = Target::accumulating(sums + (whole.values || !one_stretch ? row * stride : 0), stride);
      if (start == 0) target = whole.adding_from(rows.first + row, columns.first, target);
      run_sliver(product.format.pairs, sliver, right, target,
                 stores ? stored.from(rows.first + row, columns.first) : Factor{}, height, columns.count,
                 product.format.words(depth));
      if (!product.epilogue || start + depth < product.depth) continue;
      for (int64_t i = 0; i < height; ++i) {
        product.epilogue(rows.first + row + i, columns.first, target.values + i * stride, columns.count);
      }
    }
  } while ((start += stretch) < product.depth);
}

bool reads_left_in_place(const Product& product) {
  const Format format = product.format;
  return is_packed(product.left, format, product.depth) ||
         (product.left_is_cached && !format.pairs && format.stores(product.left.dtype));
}

Left left_band(const Product& product, Range band, int threads) {
  const Factor left = product.left.from(band.first, 0);
  const Format format = product.format;
  if (reads_left_in_place(product)) {
    return Left::plain(reinterpret_cast<const float*>(left.data), left.line_stride / (format.pairs ? 2 : 1),
                       left.depth_stride);
  }
  thread_local Scratch scratch;
  const int64_t words = format.words(product.depth);
  float* packed = scratch.take(round_up(band.count, kTileRows) * words);
  parallel_ranges(band.count, threads > 1 ? 16 * kTileRows : band.count, [&](int64_t first, int64_t last) {
    pack_left(left.from(first, 0), format, last - first, product.depth, packed + first * words);
  });
  return packed_left(left, packed, words);
}

void run_band(const Product& product, Range band, int threads) {
  const Left left = left_band(product, band, threads);
  const int64_t panel_bytes = product.format.words(stretch_of(product.format, product.depth)) * kTileColumns * 4;
  const int64_t panels = divide_up(product.columns, kTileColumns), slivers = divide_up(band.count, kTileRows);
  int64_t column_parts = divide_up(panels, std::max<int64_t>(1, kBlockBytes / panel_bytes));
  // Cutting columns repeats no packing, so rows are cut only once the blocks have become narrow.
  const int64_t narrowest = std::max<int64_t>(1, slivers > 16 ? 64 / kTileColumns : 1);
  column_parts = std::max(column_parts, std::min(round_up(column_parts, threads), panels / narrowest));
  int64_t row_parts = 1;
  auto balanced = [&](int64_t tasks) { return 8 * tasks >= 7 * round_up(tasks, threads); };
  while (!balanced(column_parts * row_parts) && row_parts < slivers) ++row_parts;

  auto run = [&](int64_t task) {
    const Range rows = share(band.count, kTileRows, row_parts, task / column_parts);
    Left part = left;
    part.words += rows.first / kTileRows * left.sliver_stride;
    run_block(product, part, {band.first + rows.first, rows.count},
              share(product.columns, kTileColumns, column_parts, task % column_parts));
  };
  if (threads > 1) return parallel(column_parts * row_parts, run);
  for (int64_t task = 0; task < column_parts; ++task) run(task);
}

// Dot products of `rows` rows with two lines of bf16, which are widened in registers. A word holds an even and an odd
// element, so each row comes in blocks of kLanes even elements and then kLanes odd ones.
template <int rows>
void dots_with_pairs(const float* left, const char* const (&lines)[2], int64_t depth, float* sums, int64_t stride) {
  Floats totals[rows][2][2] = {};
  constexpr int kOdd = rows <= 2;  // with more rows there are enough sums in flight, and too few registers
  for (int64_t k = 0; k < depth; k += 2 * kLanes) {
    for (int line = 0; line < 2; ++line) {
      __builtin_prefetch(lines[line] + 2 * k + 4 * depth);
      const Words words = load<Words>(lines[line] + 2 * k);
      const Floats even = reinterpret<Floats>(words << 16), odd = reinterpret<Floats>(words & 0xffff0000u);
      for (int row = 0; row < rows; ++row) {
        Floats* total = totals[row][line];
        total[0] = multiply_add(load(left + row * depth + k), even, total[0]);
        total[kOdd] = multiply_add(load(left + row * depth + k + kLanes), odd, total[kOdd]);
      }
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int line = 0; line < 2; ++line)
      sums[row * stride + line] = across(totals[row][line][0] + totals[row][line][1], plus);
  }
}

// A few rows cost no more than the reading of the right factor, so one of bf16 is best read as it lies.
bool streams_pairs(const Product& product) {
  return product.rows <= (product.format.pairs ? 1 : kStreamedRows) && product.right.dtype == DType::BFloat16 &&
         product.format.precision != DType::Float16 && product.right.depth_stride == 1 && !product.panels &&
         product.depth % (2 * kLanes) == 0;
}

void stream_pairs(const Product& product, int threads) {
  constexpr int64_t kRun = 64;
  constexpr decltype(&dots_with_pairs<1>) kDots[] = {dots_with_pairs<1>, dots_with_pairs<2>, dots_with_pairs<3>,
                                                     dots_with_pairs<4>};
  const int64_t depth = product.depth, rows = product.rows;
  const Target& target = product.target;
  thread_local Scratch scratch;
  float* const left = scratch.take((rows + 1) * depth);
  for (int64_t row = 0; row < rows; ++row) {
    const float* values =
        line_words(product.left.from(row, 0), {product.format.precision, false}, depth, left + rows * depth);
    for (int64_t k = 0; k < depth; k += 2 * kLanes) {
      float* block = left + row * depth + k;
      for (int i = 0; i < kLanes; ++i) block[i] = values[k + 2 * i], block[kLanes + i] = values[k + 2 * i + 1];
    }
  }
  const int64_t grain = threads > 1 ? round_up(divide_up(product.columns, 2 * threads), 16) : product.columns;
  parallel_ranges(product.columns, grain, [&](int64_t first, int64_t last) {
    float sums[kStreamedRows][kRun];
    for (; first < last; first += kRun) {
      const int64_t count = std::min(kRun, last - first);
      for (int64_t i = 0; i < count; i += 2) {
        const char* const lines[] = {product.right.from(first + i, 0).data,
                                     product.right.from(first + std::min(i + 1, count - 1), 0).data};
        for (int64_t row = 0; row < rows; row += 4) {
          kDots[std::min<int64_t>(4, rows - row) - 1](left + row * depth, lines, depth, sums[row] + i, kRun);
        }
      }
      for (int64_t row = 0; row < rows; ++row) {
        float* results = target.values ? target.values + row * target.stride + first : sums[row];
        const float* addend = target.addend ? target.addend + row * target.addend_stride + first : nullptr;
        for (int64_t i = 0; i < count; ++i) results[i] = sums[row][i] + (addend ? addend[i] : 0);
        if (product.epilogue) product.epilogue(row, first, results, count);
      }
    }
  });
}

// With one row, packing would cost more than the product: each sum is a dot product of two lines.
void run_single_row(const Product& product, int threads) {
  constexpr int64_t kRun = 64;
  const Format format{product.format.precision, false};
  thread_local Scratch row_scratch;
  const float* row = line_words(product.left, format, product.depth, row_scratch.take(product.depth));
  const int64_t grain = threads > 1 ? round_up(rows_per_task(product.depth), 16) : product.columns;
  parallel_ranges(product.columns, grain, [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    float *line = scratch.take(product.depth), buffer[kRun];
    for (; first < last; first += kRun) {
      const int64_t count = std::min(kRun, last - first);
      float* sums = product.target.values ? product.target.values + first : buffer;
      for (int64_t i = 0; i < count; ++i) {
        const float* column = line_words(product.right.from(first + i, 0), format, product.depth, line);
        sums[i] = dot(row, column, product.depth) + (product.target.addend ? product.target.addend[first + i] : 0);
      }
      if (product.epilogue) product.epilogue(0, first, sums, count);
    }
  });
}

template <int vectors>
void sum_rows(const float* row, const float* right, int64_t stride, int64_t depth, float* sums) {
  Floats totals[vectors] = {};
  for (int64_t k = 0; k < depth; ++k, right += stride) {
    const Floats factor = splat(row + k);
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) totals[v] = multiply_add(factor, load(right + v * kLanes), totals[v]);
  }
  for (int v = 0; v < vectors; ++v) store(sums + v * kLanes, totals[v]);
}

// One row by a small float32 factor whose rows are contiguous. A register tile would be too narrow to keep the
// multipliers busy, and dividing the work would take as long as doing it.
bool run_small_row(const Product& product) {
  const Factor &left = product.left, &right = product.right;
  const int64_t columns = product.columns, depth = product.depth;
  float* const sums = product.target.values;
  const bool plain =
      left.dtype == DType::Float32 && right.dtype == DType::Float32 && product.format.precision == DType::Float32;
  if (!plain || !sums || sums == product.target.addend || left.depth_stride != 1 || right.line_stride != 1 ||
      columns < kLanes || columns * depth > kWorkPerTask / 2) {
    return false;
  }
  for (int64_t done = 0; done < columns;) {
    const int64_t wanted = std::min(divide_up(columns - done, kLanes), columns / kLanes);
    const int vectors = wanted >= 8 ? 8 : wanted >= 4 ? 4 : wanted >= 2 ? 2 : 1;
    const int64_t first = std::min(done, columns - vectors * kLanes);  // the last run overlaps the one before
    (vectors == 8   ? sum_rows<8>
     : vectors == 4 ? sum_rows<4>
     : vectors == 2 ? sum_rows<2>
                    : sum_rows<1>)(reinterpret_cast<const float*>(left.data),
                                   reinterpret_cast<const float*>(right.data) + first, right.depth_stride, depth,
                                   sums + first);
    done = first + vectors * kLanes;
  }
  if (const float* addend = product.target.addend) {
    for (int64_t i = 0; i < columns; ++i) sums[i] += addend[i];
  }
  if (product.epilogue) product.epilogue(0, 0, sums, columns);
  return true;
}

}  // namespace

void run_product(const Product& product, int threads) {
  if (product.rows == 0 || product.columns == 0) return;
  if (product.rows == 1 && run_small_row(product)) return;
  const Target& target = product.target;
  if (product.columns == 1 && product.rows > 1 && target.stride == 1 && !target.addend && !product.epilogue &&
      !product.panels) {
    // A column is computed as a row, which fills the vectors.
    return run_product(
        {product.right, product.left, 1, product.rows, product.depth, product.format, {target.values, product.rows}},
        threads);
  }
  // A row costs at least the reading of the right factor.
  const double work = double(std::max<int64_t>(product.rows, 8)) * product.columns * product.depth;
  threads = std::clamp<double>(work / kWorkPerTask, 1, threads);
  if (streams_pairs(product)) return stream_pairs(product, threads);
  if (product.rows == 1 && product.right.depth_stride == 1 && !product.panels) return run_single_row(product, threads);
  const int64_t row_bytes = 4 * std::max<int64_t>(product.format.words(product.depth), 1);
  // Each band packs the right factor again, so a deep product takes more memory for its band to stay tall.
  const int64_t lowest = std::clamp(4 * kBandBytes / row_bytes, kMaxBandRows / 16, kMaxBandRows / 2);
  const int64_t band_rows = reads_left_in_place(product) ? kMaxBandRows : kBandBytes / row_bytes;
  const int64_t bands = divide_up(product.rows, std::clamp(band_rows, lowest, kMaxBandRows));
  if (product.rows >= std::max(product.columns, kTallBand * threads) && !reads_left_in_place(product)) {
    // Each thread packs the rows that it multiplies, so the larger factor never moves between cores.
    const int64_t own = round_up(bands, threads);
    return parallel(own, [&](int64_t band) { run_band(product, share(product.rows, kTileRows, own, band), 1); });
  }
  for (int64_t band = 0; band < bands; ++band) run_band(product, share(product.rows, kTileRows, bands, band), threads);
}

int64_t packed_right_size(Format format, int64_t columns, int64_t depth) {
  return round_up(columns, kTileColumns) * format.words(depth);
}

void pack_whole_right(const Factor& right, Format format, int64_t columns, int64_t depth, float* panels) {
  parallel_ranges(columns, 2 * kTileColumns, [&](int64_t first, int64_t last) {
    pack_right(right.from(first, 0), format, last - first, depth, panels + first * format.words(depth));
  });
}

}  // namespace wherry
