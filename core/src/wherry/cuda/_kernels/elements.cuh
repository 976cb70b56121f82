// Element types, and reading and writing several neighbours at once. Every function runs on the device.
#pragma once

#include "hardware.cuh"

namespace wherry {

using int8_t = signed char;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
using Index = int64_t;

// Stored types that are no arithmetic type. Any byte but zero is true.
enum class Truth : uint8_t {};
enum class Half : uint16_t {};
enum class Brain : uint16_t {};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class To, class From>
inline To reinterpret(From value) {
  union {
    From from;
    To to;
  } both{value};
  return both.to;
}

template <class T>
inline T infinity() {
  return T(reinterpret<float>(0x7f800000u));
}

template <class T>
inline T not_a_number() {
  return T(reinterpret<float>(0x7fc00000u));
}

template <class T>
inline T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
inline T greatest(T a, T b) {
  return a < b ? b : a;
}

template <class To, class From>
inline To cast(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kSame<From, Truth>) {
    return cast<To>(uint8_t(value != Truth{0}));
  } else if constexpr (kSame<From, Half>) {
    return cast<To>(half_to_float(uint16_t(value)));
  } else if constexpr (kSame<From, Brain>) {
    return cast<To>(reinterpret<float>(uint32_t(value) << 16));
  } else if constexpr (kSame<To, Truth>) {
    return Truth(value != From(0));
  } else if constexpr (kSame<To, Half>) {
    return Half(float_to_half(float(value)));
  } else if constexpr (kSame<To, Brain>) {
    return Brain(float_to_brain(float(value)));
  } else if constexpr (sizeof(To) == 1 && (kSame<From, float> || kSame<From, double>)) {
    return To(int32_t(value));  // wraps around
  } else {
    return To(value);
  }
}

template <class T, int n>
struct alignas(sizeof(T) * n < 16 ? sizeof(T) * n : 16) Pack {
  T items[n];

  T& operator[](int i) { return items[i]; }
  const T& operator[](int i) const { return items[i]; }
};

// An array as a kernel's argument.
template <class T, int n>
struct Several {
  T items[n];
};

#define WHERRY_EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); ++i)

// Elements as they were loaded. Taking 16-bit ones apart waits for the load, so they stay in pairs until they are used,
// and further loads can start meanwhile.
template <class T, int n, bool paired = sizeof(T) == 2 && n % 2 == 0>
struct Stored : Pack<T, n> {
  static Stored of(const Pack<T, n>& values) { return {values}; }
};

template <class T, int n>
struct Stored<T, n, true> {
  Pack<uint32_t, n / 2> pairs;

  static Stored of(const Pack<T, n>& values) {
    Stored stored;
    WHERRY_EACH(i, n / 2) stored.pairs[i] = uint32_t(values[2 * i]) | uint32_t(values[2 * i + 1]) << 16;
    return stored;
  }

  T operator[](int i) const { return T(pairs[i / 2] >> i % 2 * 16); }
};

template <class To, int n, class Values>
inline Pack<To, n> cast_all(const Values& values) {
  Pack<To, n> results;
  WHERRY_EACH(i, n) results[i] = cast<To>(values[i]);
  return results;
}

template <class T, int n>
inline bool is_whole(const T* at, Index count, Index stride) {
  return stride == 1 && count >= n && reinterpret_cast<uint64_t>(at) % alignof(Pack<T, n>) == 0;
}

// The first n of `count` elements, as they are stored; zeros for those that are missing.
template <int n, class T>
inline Stored<T, n> fetch(const T* data, Index offset, Index count, Index stride = 1) {
  const T* at = data + offset;
  if (is_whole<T, n>(at, count, stride)) return *reinterpret_cast<const Stored<T, n>*>(at);
  Pack<T, n> values;
  WHERRY_EACH(i, n) values[i] = i < count ? at[i * stride] : T{};
  return Stored<T, n>::of(values);
}

template <class C, int n, class T>
inline Pack<C, n> read(const T* data, Index offset, Index count, Index stride = 1) {
  return cast_all<C, n>(fetch<n>(data, offset, count, stride));
}

template <class C, int n, class T>
inline void write(const Pack<C, n>& results, T* data, Index offset, Index count, Index stride = 1) {
  T* at = data + offset;
  const Pack<T, n> values = cast_all<T, n>(results);
  if (is_whole<T, n>(at, count, stride)) {
    *reinterpret_cast<Pack<T, n>*>(at) = values;
  } else {
    WHERRY_EACH(i, n) if (i < count) at[i * stride] = values[i];
  }
}

// In place of a pointer: memory whose dtype is known only at run time, or one number itself. A kernel on these serves
// every dtype, which saves compiling where speed does not matter.
struct Any {
  static constexpr int kByValue = 16;

  uint64_t word;
  Index code;  // of the dtype, as in wherry/_dtypes.py

  // Calls body with a value of the dtype.
  template <class Body>
  void visit(Body body) const {
    switch (code % kByValue) {
      case 0:
        return body(Truth{});
      case 1:
        return body(uint8_t{});
      case 2:
        return body(int8_t{});
      case 3:
        return body(int32_t{});
      case 4:
        return body(int64_t{});
      case 5:
        return body(Half{});
      case 6:
        return body(Brain{});
      case 7:
        return body(float{});
      default:
        return body(double{});
    }
  }

  template <class C>
  C get(Index offset = 0) const {
    C result;
    visit([&](auto type) {
      using T = decltype(type);
      result = cast<C>(code >= kByValue ? reinterpret<T>(word) : reinterpret_cast<const T*>(word)[offset]);
    });
    return result;
  }
};

template <class C, int n>
inline Pack<C, n> read(Any data, Index offset, Index count, Index stride = 1) {
  Pack<C, n> values;
  WHERRY_EACH(i, n) values[i] = i < count ? data.get<C>(offset + i * stride) : C{};
  return values;
}

template <class C, int n>
inline void write(const Pack<C, n>& results, Any data, Index offset, Index count, Index stride = 1) {
  WHERRY_EACH(i, n) {
    if (i >= count) break;
    data.visit([&](auto type) {
      reinterpret_cast<decltype(type)*>(data.word)[offset + i * stride] = cast<decltype(type)>(results[i]);
    });
  }
}

// One element for all places.
struct Constant : Any {};

template <class C, int n>
inline Pack<C, n> read(Constant data, Index, Index, Index = 1) {
  Pack<C, n> values;
  const C value = data.get<C>();
  WHERRY_EACH(i, n) values[i] = value;
  return values;
}

// Either of them, or a pointer, for a kernel that casts each element to C when it gets to it.
template <class C, int n, class Data>
inline auto start_reading(Data data, Index offset, Index count, Index stride = 1) {
  if constexpr (kSame<Data, Any> || kSame<Data, Constant>) {
    return read<C, n>(data, offset, count, stride);
  } else {
    return fetch<n>(data, offset, count, stride);
  }
}

// Host memory in which a kernel leaves what it found wrong, and goes on. A trap would end the whole process's use of
// the GPU. The next wait raises it.
struct Fault {
  enum Kind { kElement = 1, kSlice, kTarget, kDivision, kOffsets };

  volatile Index* words;

  void report(Kind kind, Index value = 0, Index limit = 0) const {
    if (words[0] == 0) words[1] = value, words[2] = limit, words[0] = kind;
  }
};

inline Index thread_number() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

}  // namespace wherry
