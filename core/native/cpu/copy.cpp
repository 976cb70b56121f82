// Kernels that only move elements, converting them on the way.
#include "cpu/convert.h"
#include "cpu/nest.h"
#include "cpu/simd.h"

namespace wherry {
namespace {

// The source runs, with at most small gaps, along loop `across` and the target along the innermost: tiles use whole
// cache lines of both.
void transpose(const Operand& source, const Operand& target, const Nest& nest, int across) {
  constexpr int64_t kTall = 64, kWide = 16;
  const Convert convert = converter(source.dtype(), target.dtype());
  const int64_t rows = nest.sizes[across], columns = nest.inner_size(), bands = divide_up(rows, kTall);
  int64_t between = 1;
  for (int dim = across + 1; dim < nest.rank - 1; ++dim) between *= nest.sizes[dim];
  const int64_t pieces = nest.count() / (rows * columns) * bands, row_stride = nest.strides(1)[across];
  const int64_t gap = nest.strides(0)[across];
  const bool words =
      gap == 1 && source.dtype() == target.dtype() && item_size(source.dtype()) == 4 && nest.inner_stride(1) == 1;
  parallel_ranges(pieces, rows_per_task(std::min(rows, kTall) * columns), [&](int64_t first, int64_t last) {
    for (int64_t piece = first; piece < last; ++piece) {
      const int64_t row = piece % bands * kTall, plane = piece / bands, height = std::min(kTall, rows - row);
      const int64_t position = ((plane / between * rows + row) * between + plane % between) * columns;
      int64_t from = nest.offset(0, position), to = nest.offset(1, position);
      for (int64_t column = 0; column < columns; column += kWide) {
        const int64_t width = std::min(kWide, columns - column), step = nest.inner_stride(0);
        const int64_t whole_rows = words ? height / 4 * 4 : 0, whole_columns = words ? width / 4 * 4 : 0;
        for (int64_t i = 0; i < whole_rows; i += 4) {
          for (int64_t j = 0; j < whole_columns; j += 4) {
            const float* line = source.as<float>() + from + i + j * step;
            transpose_quads({line, line + step, line + 2 * step, line + 3 * step},
                            target.as<float>() + to + i * row_stride + j, row_stride);
          }
        }
        for (int64_t i = whole_columns < width ? 0 : whole_rows; i < height; ++i) {
          const int64_t j = i < whole_rows ? whole_columns : 0;
          convert(source.at(from + i * gap + j * step), step, target.at(to + i * row_stride + j * nest.inner_stride(1)),
                  nest.inner_stride(1), width - j);
        }
        from += kWide * step, to += kWide * nest.inner_stride(1);
      }
    }
  });
}

void copy(const Operand& source, const Operand& target, const Nest& nest) {
  if (nest.count() == 0) return;
  for (int dim = 0; dim < nest.rank - 1 && nest.inner_stride(0) > 1; ++dim) {
    const int64_t gap = nest.strides(0)[dim];
    if (gap > 0 && 4 * gap <= nest.inner_stride(0) && nest.sizes[dim] >= 4) return transpose(source, target, nest, dim);
  }
  const Convert convert = converter(source.dtype(), target.dtype());
  const bool flat = nest.is_flat(1);
  parallel_ranges(nest.count(), 2 * kGrain, [&](int64_t first, int64_t last) {
    nest.runs(0, first, last - first, [&](int64_t offset, int64_t done, int64_t run) {
      const int64_t to = flat ? first + done : nest.offset(1, first + done);
      convert(source.at(offset), nest.inner_stride(0), target.at(to), nest.inner_stride(1), run);
    });
  });
}

}  // namespace

// For an output that is only allocated.
WHERRY_KERNEL(nothing) {}

// From the last input to the output. Settings: the nest.
WHERRY_KERNEL(copy) { copy(call.operands[call.count - 2], call.operands[call.count - 1], Nest(call.settings)); }

// Copies parts of inputs into parts of the output. Settings: their number, then for each its operand, its offsets
// in that and in the output, and its nest.
WHERRY_KERNEL(assemble) {
  const Operand& output = call.operands[call.count - 1];
  const int64_t* settings = call.settings + 1;
  for (int64_t part = 0; part < call.settings[0]; ++part) {
    const Operand& input = call.operands[settings[0]];
    const Nest nest(settings + 3);
    copy({input.at(settings[1]), input.geometry}, {output.at(settings[2]), output.geometry}, nest);
    settings = nest.strides(2);
  }
}

// Keeps one side of a diagonal of contiguous matrices. Settings: the first column right of it in row 0, which side.
WHERRY_KERNEL(triangle) {
  const Operand &input = call.operands[0], &output = call.operands[1];
  const int64_t columns = input.size(-1), size = item_size(input.dtype());
  if (input.numel() == 0) return;
  parallel_ranges(input.numel() / columns, rows_per_task(columns / 2), [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      const int64_t split = std::clamp<int64_t>(row % input.size(-2) + call.settings[0], 0, columns),
                    at = row * columns;
      const bool upper = call.settings[1];
      std::memcpy(output.at(at + upper * split), input.at(at + upper * split),
                  (upper ? columns - split : split) * size);
      std::memset(output.at(at + !upper * split), 0, (upper ? split : columns - split) * size);
    }
  });
}

}  // namespace wherry
