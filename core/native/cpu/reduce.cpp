// Reduces the middle axis of a contiguous [outer, length, inner] array. A long axis is cut into slabs whose
// results are reduced in turn, which spreads it over threads and keeps rounding errors small.
#include "cpu/convert.h"

namespace wherry {
namespace {

constexpr int64_t kRowSlab = 4096;
constexpr int64_t kColumnSlab = 128;
constexpr int64_t kWidth = 1024;  // columns at a time

struct Elements {
  char* data;
  DType dtype;

  char* at(int64_t index) const { return data + index * item_size(dtype); }
};

struct Reduction {
  Loop loop;
  Fold fold;
  DType compute;
  int64_t outer, inner;

  char* read(Elements source, int64_t first, int64_t count, char* buffer) const {
    if (source.dtype == compute) return source.at(first);
    converter(source.dtype, compute)(source.at(first), 1, buffer, 1, count);
    return buffer;
  }

  void combine(char* total, char* more, int64_t count) const {
    char* const arrays[] = {total, more, total};
    loop(arrays, count);
  }

  void rows(Elements source, int64_t length, int64_t slab, Elements target) const {
    const int64_t slabs = divide_up(length, slab), size = item_size(compute);
    parallel_ranges(outer * slabs, std::min(kWidth, rows_per_task(std::min(slab, length) / 2)),
                    [&](int64_t first, int64_t last) {
                      alignas(64) char buffer[kRowSlab * 8], totals[kWidth * 8];
                      for (int64_t piece = first; piece < last; ++piece) {
                        const int64_t row = slabs == 1 ? piece : piece / slabs, start = (piece - row * slabs) * slab;
                        const int64_t count = std::min(slab, length - start);
                        fold(read(source, row * length + start, count, buffer), count, totals + (piece - first) * size);
                      }
                      converter(compute, target.dtype)(totals, 1, target.at(first), 1, last - first);
                    });
  }

  // Narrow rows are taken several at a time, as one wide row that is folded at the end.
  int64_t rows_at_once(int64_t length) const { return std::max<int64_t>(1, std::min(256 / inner, length / 8)); }

  void columns(Elements source, int64_t length, int64_t slab, Elements target) const {
    const int64_t slabs = divide_up(length, slab), bands = divide_up(inner, kWidth), size = item_size(compute);
    const int64_t grain = rows_per_task(std::min(slab, length) * std::min(inner, kWidth) / 2);
    parallel_ranges(outer * slabs * bands, grain, [&](int64_t first, int64_t last) {
      alignas(64) char buffer[kWidth * 8], total[kWidth * 8];
      for (int64_t piece = first; piece < last; ++piece) {
        const int64_t column = piece % bands * kWidth, width = std::min(kWidth, inner - column);
        const int64_t start = piece / bands % slabs * slab, count = std::min(slab, length - start);
        const int64_t origin = (piece / bands / slabs * length + start) * inner + column, step = rows_at_once(count);
        converter(source.dtype, compute)(source.at(origin), 1, total, 1, step * width);
        for (int64_t row = step; row < count; row += step) {
          const int64_t elements = std::min(step, count - row) * width;
          combine(total, read(source, origin + row * inner, elements, buffer), elements);
        }
        for (int64_t row = 1; row < step; ++row) combine(total, total + row * width * size, width);
        converter(compute, target.dtype)(total, 1, target.at(piece / bands * inner + column), 1, width);
      }
    });
  }

  void run(Elements source, int64_t length, Elements target) const {
    const int64_t slab = inner == 1 ? kRowSlab : kColumnSlab * rows_at_once(length), slabs = divide_up(length, slab);
    std::unique_ptr<char[]> memory(slabs > 1 ? new char[outer * slabs * inner * item_size(compute)] : nullptr);
    const Elements partial = slabs > 1 ? Elements{memory.get(), compute} : target;
    inner == 1 ? rows(source, length, slab, partial) : columns(source, length, slab, partial);
    if (slabs > 1) run(partial, slabs, target);
  }
};

}  // namespace

// Settings: the loop and the fold of the combining formula, their dtype, outer, length (at least 1), inner.
WHERRY_KERNEL(reduce) {
  const Operand &source = call.operands[0], &target = call.operands[1];
  const int64_t* settings = call.settings;
  if (target.numel() == 0) return;
  const Reduction reduction{reinterpret_cast<Loop>(settings[0]), reinterpret_cast<Fold>(settings[1]),
                            static_cast<DType>(settings[2]), settings[3], settings[5]};
  reduction.run({source.data, source.dtype()}, settings[4], {target.data, target.dtype()});
}

}  // namespace wherry
