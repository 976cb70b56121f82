// The arithmetic peak that the benchmark measures the products against.
#include "cpu/simd.h"

namespace wherry {
namespace {

constexpr int kChains = kLanes == 16 ? 24 : 12;  // more than the latency times the units, on every chip
constexpr int64_t kRounds = 1 << 20;

volatile float source = 0.5f;

template <bool pairs>
void spin() {
  const float a = source, b = source;
  Floats sums[kChains];
  for (Floats& sum : sums) sum = Floats{} + source;
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (Floats& sum : sums) sum = (pairs ? multiply_add_pairs : multiply_add)(splat(&a), splat(&b), sum);
  }
  Floats total{};
#pragma GCC unroll 24
  for (const Floats& sum : sums) total += sum;
  volatile float sink = across(total, plus);
  static_cast<void>(sink);
}

}  // namespace

// Keeps every thread multiplying on registers alone, and returns how many floating-point operations that took.
WHERRY_EXPORT double wherry_arithmetic_peak(bool bfloat16) {
  const bool pairs = kHasPairs && bfloat16;
  const int threads = wherry_host.threads();
  parallel(threads, [&](int64_t) { pairs ? spin<kHasPairs>() : spin<false>(); });
  return 2.0 * threads * kRounds * kChains * kLanes * (pairs ? 2 : 1);
}

}  // namespace wherry
