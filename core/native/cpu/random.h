// Counter-based randomness: every number is a hash of a key and of its own coordinates, so no thread, batch or
// order of evaluation changes it.
#pragma once

#include "cpu/library.h"

namespace wherry {

// Number `counter` of the SplitMix64 sequence that starts at `key`.
inline uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15u;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
  return bits ^ bits >> 31;
}

// A mask that depends on (key, the row's stream, feature). A row's stream is its index unless streams are given.
class Dropout {
 public:
  // `probability` holds the bits of a double.
  Dropout(const Operand& key, const Operand& streams, int64_t probability)
      : key_(key ? *key.as<uint64_t>() : 0), streams_(streams.as<int64_t>()) {
    const double dropped = reinterpret<double>(probability);
    active_ = key && dropped > 0;
    threshold_ = std::min(dropped * 0x1p31, 0x1p31 - 1);
    scale_ = dropped < 1 ? 1 / (1 - dropped) : 0;
  }

  explicit operator bool() const { return active_; }

  void apply(int64_t row, int64_t first_feature, const float* source, float* target, int64_t count) const {
    const uint64_t seed = random_bits(key_, streams_ ? streams_[row] : row);
    const uint32_t start = seed + first_feature, salt = seed >> 32;
    const int32_t threshold = threshold_;
    const float scale = scale_;
    WHERRY_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      // Two rounds of multiply and xor-shift in 32 bits, which every instruction set vectorises.
      uint32_t bits = start + static_cast<uint32_t>(i);
      bits = (bits ^ bits >> 16) * 0x7feb352du;
      bits = (bits ^ bits >> 15 ^ salt) * 0x846ca68bu;
      target[i] = source[i] * (static_cast<int32_t>(bits >> 1) >= threshold ? scale : 0.0f);
    }
  }

 private:
  uint64_t key_;
  const int64_t* streams_;
  bool active_;
  int32_t threshold_;
  float scale_;
};

}  // namespace wherry
