// Counter-based randomness. It draws the same numbers and masks as native/cpu/random.h.
#pragma once

#include "elements.cuh"

namespace wherry {

inline uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}

struct Dropout {
  const uint64_t* key;  // null if nothing is dropped
  const Index* streams;
  Index threshold;
  double scale;

  struct Row {
    uint32_t start, salt;
  };

  explicit operator bool() const { return key; }

  Row row(Index number) const {
    const uint64_t seed = key ? random_bits(*key, streams ? streams[number] : number) : 0;
    return {uint32_t(seed), uint32_t(seed >> 32)};
  }

  // What a feature of a row is multiplied by.
  float factor(Row row, uint32_t feature) const {
    uint32_t bits = row.start + feature;
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15 ^ row.salt) * 0x846ca68bu;
    return int32_t(bits >> 1) >= int32_t(threshold) ? float(scale) : 0.0f;
  }
};

template <class T>
__global__ void draw_key(T* state, T* key) {
  *key = random_bits(random_bits(state[0], 0), state[1]++);
}

struct Uniform {
  Index bits;

  double operator()(uint64_t key, Index at) const {
    return (random_bits(key, at) >> (64 - bits)) / double(1ull << bits);
  }
};

struct Integers {
  uint64_t low, high;

  int64_t operator()(uint64_t key, Index at) const { return low + __umul64hi(random_bits(key, at), high - low); }
};

// Box and Muller's transform. Each pair of floats shares a radius and an angle.
template <class T>
struct Normal {
  T operator()(uint64_t key, Index at) const {
    constexpr double kPi = 3.141592653589793;
    if constexpr (kSame<T, float>) {
      const uint64_t bits = random_bits(key, at / 2);
      const float radius = sqrtf(-2 * logf((int32_t(bits >> 33) + 0.5f) * 0x1p-31f));
      const float angle = int32_t(bits) * float(kPi * 0x1p-31);
      return radius * (at % 2 ? sinf(angle) : cosf(angle));
    } else {
      auto uniform = [&](int which) { return ((random_bits(key, 2 * at + which) >> 11) + 0.5) * 0x1p-53; };
      return sqrt(-2 * log(uniform(0))) * cos(2 * kPi * uniform(1));
    }
  }
};

template <class Distribution>
__global__ void draw(Distribution distribution, Any key, Any out, Index count) {
  const Index at = thread_number();
  using T = decltype(distribution(0, 0));
  if (at < count) write(Pack<T, 1>{distribution(key.get<int64_t>(), at)}, out, at, 1);
}

// A thread takes 8 features of one row.
template <class T>
__global__ void dropout(Dropout mask, const T* in, T* out, Index threads, Index width) {
  if (thread_number() >= threads) return;
  const Index packs = (width + 7) / 8, row = thread_number() / packs, first = (thread_number() - row * packs) * 8;
  auto values = read<float, 8>(in, row * width + first, width - first);
  const Dropout::Row own = mask.row(row);
  if (mask) WHERRY_EACH(i, 8) values[i] *= mask.factor(own, first + i);
  write(values, out, row * width + first, width - first);
}

}  // namespace wherry
