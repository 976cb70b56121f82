// Rotary embedding of contiguous [tokens, heads, size]. A thread turns 4 pairs of features.
#pragma once

#include "elements.cuh"

namespace wherry {

template <class T>
__global__ void rotary(const T* in, const float* cosines, const float* sines, T* out, Index tokens, Index heads,
                       Index size, Index sign) {
  const Index half = size / 2, packs = (half + 3) / 4, head = thread_number() / packs;
  const Index first = (thread_number() - head * packs) * 4, at = head * size + first, count = half - first;
  if (head >= tokens * heads) return;
  const auto stored_x = fetch<4>(in, at, count), stored_y = fetch<4>(in, at + half, count);
  const auto cos = fetch<4>(cosines, head / heads * half + first, count),
             sin = fetch<4>(sines, head / heads * half + first, count);
  const auto x = cast_all<float, 4>(stored_x), y = cast_all<float, 4>(stored_y);
  Pack<float, 4> low, high;
  WHERRY_EACH(i, 4) low[i] = x[i] * cos[i] - y[i] * sin[i] * sign, high[i] = y[i] * cos[i] + x[i] * sin[i] * sign;
  write(low, out, at, count), write(high, out, at + half, count);
}

}  // namespace wherry
