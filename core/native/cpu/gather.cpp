// Reads and writes elements whose place along some dimensions comes from int64 index tensors.
//
// Operands: the table, the indices, then the output or the values to write. Settings: the number of indices, whether
// negative ones count from the end, the size and stride of the dimension of each, and a nest over all operands in
// which the table does not move along the indexed dimensions.
#include <complex>
#include <stdexcept>
#include <string>

#include "cpu/convert.h"
#include "cpu/nest.h"

namespace wherry {
namespace {

constexpr int64_t kRun = 512;

class Indexing {
 public:
  explicit Indexing(const Call& call)
      : operands_(call.operands),
        count_(call.settings[0]),
        wraps_(call.settings[1]),
        dims_(call.settings + 2),
        nest(dims_ + 2 * count_) {}

  // Calls move(table element, other element) for positions [first, last) of the nest.
  template <class T, class Move>
  void visit(int64_t first, int64_t last, Move move) const {
    const int other = count_ + 1;
    bool constant = true;  // along the innermost loop
    for (int i = 1; i <= count_; ++i) constant &= nest.inner_stride(i) == 0;
    const int64_t table_step = nest.inner_stride(0), step = nest.inner_stride(other);
    const int outer = nest.rank - 2;
    bool blocks = constant && outer >= 0;  // of lines that share their indices
    for (int i = 1; i <= count_ && blocks; ++i) blocks = nest.strides(i)[outer] == 0;
    for (int64_t count; first < last; first += count) {
      count = std::min({constant ? last : kRun, last - first, nest.inner_size() - first % nest.inner_size()});
      int64_t places[kRun];
      const bool direct = count_ == 1 && !constant;
      for (int i = 0; i < count_ && !direct; ++i) add_places(i, first, constant ? 1 : count, places);
      T* table = operands_[0].as<T>() + nest.offset(0, first);
      T* elements = operands_[other].as<T>() + nest.offset(other, first);
      if (direct) {
        for_places(0, first, count,
                   [=](int64_t j, int64_t place) { move(table[place + j * table_step], elements[j * step]); });
      } else if (constant) {
        const int64_t length = count;
        int64_t lines = 1, table_gap = 0, gap = 0;
        if (blocks && length == nest.inner_size()) {
          lines = std::min((last - first) / length, nest.sizes[outer] - first / length % nest.sizes[outer]);
          table_gap = nest.strides(0)[outer], gap = nest.strides(other)[outer], count *= lines;
        }
        for (table += places[0]; lines--; table += table_gap, elements += gap) {
          for (int64_t j = 0; j < length; ++j) move(table[j * table_step], elements[j * step]);
        }
      } else {
        for (int64_t j = 0; j < count; ++j) move(table[places[j] + j * table_step], elements[j * step]);
      }
    }
  }

  // Threads take different parts of the table, so repeated indices are written in order.
  template <class T, class Move>
  void write(Move move) const {
    const int64_t total = nest.count(), slice = total / nest.sizes[0];
    const int64_t grain = nest.strides(0)[0] ? slice * rows_per_task(slice) : total;
    parallel_ranges(total, grain, [&](int64_t first, int64_t last) { visit<T>(first, last, move); });
  }

 private:
  void add_places(int which, int64_t position, int64_t count, int64_t* places) const {
    for_places(which, position, count, [=](int64_t j, int64_t place) { places[j] = (which ? places[j] : 0) + place; });
  }

  template <class Use>
  void for_places(int which, int64_t position, int64_t count, Use use) const {
    const int64_t* indices = operands_[which + 1].as<int64_t>() + nest.offset(which + 1, position);
    const int64_t size = dims_[2 * which], stride = dims_[2 * which + 1], step = nest.inner_stride(which + 1);
    const int64_t wrap = wraps_ ? size : 0;
#pragma GCC unroll 4
    for (int64_t j = 0; j < count; ++j) {
      int64_t index = indices[j * step];
      if (__builtin_expect(static_cast<uint64_t>(index) >= static_cast<uint64_t>(size), 0)) {
        if (index >= 0 || index < -wrap) refuse(index, size);
        index += wrap;
      }
      use(j, index * stride);
    }
  }

  [[noreturn]] static void refuse(int64_t index, int64_t size) {
    throw std::out_of_range("index " + std::to_string(index) + " is out of bounds for size " + std::to_string(size));
  }

  const Operand* const operands_;
  const int count_;
  const bool wraps_;
  const int64_t* const dims_;

 public:
  const Nest nest;
};

// Calls body with a value of some type of this size.
template <class Body>
void by_size(DType dtype, Body body) {
  switch (item_size(dtype)) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(uint32_t{});
    case 8:
      return body(uint64_t{});
    default:
      return body(std::complex<double>{});
  }
}

}  // namespace

WHERRY_KERNEL(gather) {
  const Indexing indexing(call);
  by_size(call.operands[0].dtype(), [&](auto type) {
    using T = decltype(type);
    parallel_ranges(indexing.nest.count(), kGrain, [&](int64_t first, int64_t last) {
      indexing.visit<T>(first, last, [](const T& stored, T& result) { result = stored; });
    });
  });
}

WHERRY_KERNEL(scatter) {
  const Indexing indexing(call);
  if (indexing.nest.count() == 0) return;
  by_size(call.operands[0].dtype(),
          [&](auto type) { indexing.write<decltype(type)>([](auto& stored, const auto& value) { stored = value; }); });
}

// For a table of float32, float64 or int64.
WHERRY_KERNEL(scatter_add) {
  const Indexing indexing(call);
  if (indexing.nest.count() == 0) return;
  by_wide_type(call.operands[0].dtype(), [&](auto type) {
    indexing.write<decltype(type)>([](auto& stored, const auto& value) { stored += value; });
  });
}

}  // namespace wherry
