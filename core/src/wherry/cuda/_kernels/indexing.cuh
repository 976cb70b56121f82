// Reading and writing by int64 indices. An index out of bounds is reported, and then reads zero or writes nothing.
#pragma once

#include "nest.cuh"

namespace wherry {

// Repeated indices are added in no fixed order.
template <class T, class C>
inline void add_atomically(T* at, C value) {
  if constexpr (kSame<T, int64_t>) {
    atomicAdd(reinterpret_cast<uint64_t*>(at), uint64_t(value));
  } else if constexpr (sizeof(T) >= 4) {
    atomicAdd(at, T(value));
  } else {
    const int place = reinterpret_cast<uint64_t>(at) % 4 / sizeof(T);
    uint32_t *word = reinterpret_cast<uint32_t*>(at - place), seen = *word, expected;
    do {
      auto parts = reinterpret<Pack<T, 4 / sizeof(T)>>(expected = seen);
      parts[place] = cast<T>(cast<C>(parts[place]) + value);
      seen = atomicCAS(word, expected, reinterpret<uint32_t>(parts));
    } while (seen != expected);
  }
}

inline bool in_bounds(Index index, Index size, Index lowest, Fault fault, Fault::Kind kind) {
  if (index < lowest || index >= size) fault.report(kind, index, size);
  return index >= lowest && index < size;
}

// Whole slices of a contiguous [outer, length, inner] table. A thread takes `width` elements of one.
struct Slices {
  Fault fault;
  Index threads, count, length, inner;

  // Calls body(offset in the table or -1, index, offset in the slices, elements left).
  template <int width, class Body>
  void visit(const Index* indices, Body body) const {
    if (thread_number() >= threads) return;
    const Index packs = (inner + width - 1) / width, slice = thread_number() / packs;
    const Index column = (thread_number() - slice * packs) * width, index = indices[slice % count];
    const Index at =
        in_bounds(index, length, 0, fault, Fault::kSlice) ? (slice / count * length + index) * inner + column : -1;
    body(at, index, slice * inner + column, inner - column);
  }
};

template <class T, int width>
__global__ void take(Slices slices, const T* table, const Index* indices, T* out) {
  slices.visit<width>(indices, [=](Index from, Index, Index to, Index count) {
    write(read<T, width>(table, greatest<Index>(from, 0), from < 0 ? 0 : count), out, to, count);
  });
}

template <class T, class C>
__global__ void add_at(Slices slices, T* table, const Index* indices, Any values, Index skipped) {
  slices.visit<1>(indices, [=](Index to, Index index, Index from, Index) {
    if (to >= 0 && index != skipped) add_atomically(table + to, values.get<C>(from));
  });
}

// Single elements. Each index tensor chooses along one dimension of the table, which its own strides do not walk.
template <int rank>
struct Chooser {
  Strided<const Index*, rank> indices;
  Index size, stride;
};

enum class Move { kGather, kScatter, kAdd };

template <Move move, class T, int rank, int count>
__global__ void move_elements(Fault fault, Index threads, Index wraps, Nest<rank> sizes, Strided<T*, rank> table,
                              Strided<T*, rank> other, Several<Chooser<rank>, count> choosers) {
  if (thread_number() >= threads) return;
  const Nest<rank> at = sizes.position(thread_number());
  T *stored = table.data + table.strides.offset(at), *element = other.data + other.strides.offset(at);
  bool valid = true;
  WHERRY_EACH(i, count) {
    const Chooser<rank>& chooser = choosers.items[i];
    const Index index = chooser.indices.data[chooser.indices.strides.offset(at)];
    valid &= in_bounds(index, chooser.size, -wraps * chooser.size, fault, Fault::kElement);
    stored += (index < 0 ? index + chooser.size : index) * chooser.stride;
  }
  if constexpr (move == Move::kGather) {
    *element = valid ? *stored : T{};
  } else if constexpr (move == Move::kScatter) {
    if (valid) *stored = *element;
  } else {
    if (valid) add_atomically(stored, *element);
  }
}

}  // namespace wherry
