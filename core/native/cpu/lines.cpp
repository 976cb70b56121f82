// Kernels along the middle axis of a contiguous [outer, length, inner] array of float32, float64 or int64.
// Settings start with those three sizes.
#include <functional>

#include "cpu/convert.h"
#include "cpu/primitives.h"

namespace wherry {
namespace {

constexpr int64_t kWidth = 512;  // columns at a time

struct Lines {
  int64_t outer, length, inner;
  int64_t option, count;

  // Calls body(first element, first result, width) for bands of neighbouring lines, each with `results` results.
  template <class Body>
  void for_bands(int64_t results, int64_t width, int64_t cost, Body body) const {
    const int64_t bands = divide_up(inner, width);
    parallel_ranges(
        outer * bands, rows_per_task(length * std::min(inner, width) * cost), [&](int64_t first, int64_t last) {
          for (int64_t piece = first; piece < last; ++piece) {
            const int64_t plane = bands == 1 ? piece : piece / bands, column = (piece - plane * bands) * width;
            body(plane * length * inner + column, plane * results * inner + column, std::min(width, inner - column));
          }
        });
  }
};

template <class T, class Combine>
void scan(const Call& call, Combine combine) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const Lines lines = settings_of<Lines>(call);
  lines.for_bands(lines.length, kWidth, 1, [=](int64_t at, int64_t, int64_t width) {
    const T* source = call.operands[0].as<T>() + at;
    T* target = call.operands[1].as<T>() + at;
    if (lines.inner == 1) {
      Total total = lines.option;
      for (int64_t i = 0; i < lines.length; ++i) target[i] = total = combine(total, Total(source[i]));
      return;
    }
    Total totals[kWidth];
    std::fill_n(totals, width, lines.option);
    for (int64_t row = 0; row < lines.length; ++row, source += lines.inner, target += lines.inner) {
      for (int64_t i = 0; i < width; ++i) target[i] = totals[i] = combine(totals[i], Total(source[i]));
    }
  });
}

// Whether `a` takes the place of `b`. The first NaN wins and stays.
template <bool largest, class T>
bool beats(T a, T b) {
  return ((largest ? a > b : a < b) | (a != a)) & (b == b);
}

template <bool largest, class T>
T better(T a, T b) {
  return (largest ? a > b : a < b) | (a != a) ? a : b;
}

template <bool largest, class T>
void extreme(const Call& call) {
  constexpr int64_t kBlock = 256;
  const Lines lines = settings_of<Lines>(call);
  lines.for_bands(1, kWidth, 1, [=](int64_t at, int64_t to, int64_t width) {
    const T* source = call.operands[0].as<T>() + at;
    T* values = call.operands[1].as<T>() + to;
    int64_t* indices = call.operands[2].as<int64_t>() + to;
    std::copy_n(source, width, values);
    std::fill_n(indices, width, 0);
    if (lines.inner > 1) {
      for (int64_t row = 1; row < lines.length; ++row) {
        source += lines.inner;
        WHERRY_INDEPENDENT
        for (int64_t i = 0; i < width; ++i) {
          const T candidate = source[i], best = values[i];
          const int64_t index = indices[i];
          indices[i] = beats<largest>(candidate, best) ? row : index;
          values[i] = better<largest>(candidate, best);
        }
      }
      return;
    }
    // Vectors find the best block, and only that one is searched.
    for (int64_t first = 0; first < lines.length; first += kBlock) {
      T best;
      primitive::run_fold<T, better<largest, T>>(reinterpret_cast<const char*>(source + first),
                                                 std::min(kBlock, lines.length - first),
                                                 reinterpret_cast<char*>(&best));
      if (beats<largest>(best, *values)) *values = best, *indices = first;
    }
    const T best = *values;
    *indices =
        std::find_if(source + *indices, source + lines.length, [=](T x) { return x == best || x != x; }) - source;
  });
}

// An unsigned number in the same order as the value, with NaN last.
template <class T>
auto rank_of(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  const Bits bits = value == 0 ? 0 : reinterpret<Bits>(value);
  if constexpr (std::is_integral_v<T>) return bits ^ kSign;
  return value != value ? ~Bits{0} : bits & kSign ? ~bits : bits | kSign;
}

// Sorts keys by their upper half, a byte at a time, and returns whichever array holds the result.
uint64_t* radix_sort(uint64_t* keys, uint64_t* spare, int64_t count) {
  uint32_t starts[4][256] = {};
  for (int64_t i = 0; i < count; ++i) {
    for (int digit = 0; digit < 4; ++digit) ++starts[digit][keys[i] >> (32 + 8 * digit) & 255];
  }
  for (int digit = 0; digit < 4; ++digit, std::swap(keys, spare)) {
    uint32_t total = 0;
    for (uint32_t& start : starts[digit]) total += std::exchange(start, total);
    for (int64_t i = 0; i < count; ++i) spare[starts[digit][keys[i] >> (32 + 8 * digit) & 255]++] = keys[i];
  }
  return keys;
}

// A key holds a value's rank above its index, so equal values keep their order.
template <class T, class Key>
void sort(const Call& call) {
  constexpr int kShift = 4 * sizeof(Key);
  const Lines lines = settings_of<Lines>(call);
  if (lines.count == 0) return;
  lines.for_bands(lines.count, 1, 8, [=](int64_t at, int64_t to, int64_t) {
    thread_local Scratch scratch;
    Key* keys = scratch.take<Key>(2 * lines.length);
    const T* source = call.operands[0].as<T>() + at;
    const decltype(rank_of(T{})) reverse = -lines.option;
    auto key_at = [=](int64_t i) { return Key(rank_of(source[i * lines.inner]) ^ reverse) << kShift | i; };
    const bool few = lines.count * 16 < lines.length;
    for (int64_t i = 0; i < (few ? lines.count : lines.length); ++i) keys[i] = key_at(i);
    if (few) {
      // A heap of the best so far. Most runs of elements fail a plain comparison with the worst of those.
      constexpr int kRun = 32;
      auto worst_value = [&] { return source[int64_t(keys[0] << kShift >> kShift) * lines.inner]; };
      std::make_heap(keys, keys + lines.count);
      T worst = worst_value();
      auto fails = [&](T value) { return lines.option ? value <= worst : value >= worst; };
      for (int64_t first = lines.count, last; first < lines.length; first = last) {
        last = lines.inner == 1 ? std::min(first + kRun, lines.length) : lines.length;
        int failed = 0;
        if (lines.inner == 1 && last - first == kRun) {
          for (int i = 0; i < kRun; ++i) failed += fails(source[first + i]);
        }
        for (int64_t i = first; failed < kRun && i < last; ++i) {
          if (fails(source[i * lines.inner]) || key_at(i) > keys[0]) continue;
          std::pop_heap(keys, keys + lines.count);
          keys[lines.count - 1] = key_at(i);
          std::push_heap(keys, keys + lines.count);
          worst = worst_value();
        }
      }
      std::sort_heap(keys, keys + lines.count);
    } else if (sizeof(Key) == 8 && lines.length >= 128) {
      if constexpr (sizeof(Key) == 8) keys = radix_sort(keys, keys + lines.length, lines.length);
    } else {
      std::sort(keys, keys + lines.length);
    }
    for (int64_t i = 0; i < lines.count; ++i) {
      const int64_t index = keys[i] << kShift >> kShift;
      call.operands[1].as<T>()[to + i * lines.inner] = source[index * lines.inner];
      call.operands[2].as<int64_t>()[to + i * lines.inner] = index;
    }
  });
}

}  // namespace

// Running sums if the option is 0, and products if it is 1.
WHERRY_KERNEL(scan) {
  by_wide_type(call.operands[0].dtype(), [&](auto type) {
    settings_of<Lines>(call).option ? scan<decltype(type)>(call, std::multiplies())
                                    : scan<decltype(type)>(call, std::plus());
  });
}

// Outputs: the value and the index of each line's first largest element, or with option 0 its first smallest.
WHERRY_KERNEL(extreme) {
  by_wide_type(call.operands[0].dtype(), [&](auto type) {
    settings_of<Lines>(call).option ? extreme<true, decltype(type)>(call) : extreme<false, decltype(type)>(call);
  });
}

// Outputs: the values and indices of each line's first `count` elements in order, descending with option 1.
WHERRY_KERNEL(sort) {
  if (call.operands[0].dtype() == DType::Float32 && settings_of<Lines>(call).length >> 32 == 0)
    return sort<float, uint64_t>(call);
  by_wide_type(call.operands[0].dtype(), [&](auto type) { sort<decltype(type), __uint128_t>(call); });
}

}  // namespace wherry
