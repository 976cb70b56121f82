// Reads and adds slices of a contiguous [outer, length, inner] table by int64 indices along its middle axis.
// Settings: outer, length, inner.
#include <stdexcept>
#include <string>

#include "cpu/convert.h"

namespace wherry {
namespace {

void check_indices(const Operand& indices, int64_t length) {
  for (int64_t i = 0; i < indices.numel(); ++i) {
    const int64_t index = indices.as<int64_t>()[i];
    if (index >= 0 && index < length) continue;
    throw std::out_of_range("index " + std::to_string(index) + " is out of range for size " + std::to_string(length));
  }
}

}  // namespace

// Operands: table, indices; output.
WHERRY_KERNEL(take) {
  const Operand &table = call.operands[0], &indices = call.operands[1], &output = call.operands[2];
  const int64_t length = call.settings[1], inner = call.settings[2], count = indices.numel();
  const Convert copy = converter(table.dtype(), output.dtype());
  check_indices(indices, length);
  parallel_ranges(call.settings[0] * count, rows_per_task(inner + 8), [&](int64_t first, int64_t last) {
    for (int64_t slice = first, outer = first / count, i = first % count; slice < last; ++slice) {
      copy(table.at((outer * length + indices.as<int64_t>()[i]) * inner), 1, output.at(slice * inner), 1, inner);
      if (++i == count) i = 0, ++outer;
    }
  });
}

// Operands: table, indices, slices. Further settings: an index to skip, the loop that adds, its dtype.
// Tasks own columns, so repeated indices are added in order.
WHERRY_KERNEL(add_at) {
  constexpr int64_t kWidth = 256;
  const Operand &table = call.operands[0], &indices = call.operands[1], &slices = call.operands[2];
  const int64_t length = call.settings[1], inner = call.settings[2], skipped = call.settings[3];
  const int64_t count = indices.numel(), bands = divide_up(inner, kWidth);
  const Loop add = reinterpret_cast<Loop>(call.settings[4]);
  const DType compute = static_cast<DType>(call.settings[5]);
  check_indices(indices, length);
  parallel_ranges(
      call.settings[0] * bands, rows_per_task(count * std::min(inner, kWidth)), [&](int64_t first, int64_t last) {
        alignas(64) char buffers[2][kWidth * 8];
        for (int64_t piece = first; piece < last; ++piece) {
          const int64_t outer = piece / bands, column = piece % bands * kWidth,
                        width = std::min(kWidth, inner - column);
          auto read = [&](const Operand& source, int64_t at, char* buffer) {
            if (source.dtype() == compute) return source.at(at);
            converter(source.dtype(), compute)(source.at(at), 1, buffer, 1, width);
            return buffer;
          };
          for (int64_t i = 0; i < count; ++i) {
            const int64_t index = indices.as<int64_t>()[i], at = (outer * length + index) * inner + column;
            if (index == skipped) continue;
            char* total = read(table, at, buffers[0]);
            char* const arrays[] = {total, read(slices, (outer * count + i) * inner + column, buffers[1]), total};
            add(arrays, width);
            if (total == buffers[0]) converter(compute, table.dtype())(total, 1, table.at(at), 1, width);
          }
        }
      });
}

}  // namespace wherry
