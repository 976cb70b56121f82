// CUDA C++'s built-in words for a host compiler, and hardware.cuh's instructions. It takes the place of that header.
#pragma once

#define __global__
#define __shared__ static
#define __grid_constant__
#define __launch_bounds__(...)

#define UNARY(name)     \
  float name##f(float); \
  double name(double);
#define BINARY(name)           \
  float name##f(float, float); \
  double name(double, double);

// clang-format off
extern "C" {
UNARY(acosh) UNARY(asinh) UNARY(atan) UNARY(ceil) UNARY(cos) UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2)
UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(sin)
UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh) UNARY(trunc)
BINARY(copysign) BINARY(fmax) BINARY(fmod) BINARY(hypot) BINARY(pow)

float fmaf(float, float, float);

struct Triple { unsigned x, y, z; };
// clang-format on

// From scheduler.cpp.
extern Triple threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
const char* warp_exchange(const void* value, int size);  // what the 32 lanes gave, side by side
char* dynamic_shared();
void start_copy(void* shared, const void* global);
void finish_copies();
}

template <class T>
const T* of_lanes(const T& value) {
  return reinterpret_cast<const T*>(warp_exchange(&value, sizeof value));
}

inline int own_lane() { return (threadIdx.y * blockDim.x + threadIdx.x) % 32; }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  return of_lanes(value)[lane];
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  return of_lanes(value)[own_lane() ^ mask];
}

template <class T>
void atomicAdd(T* at, T value) {
  *at += value;
}

inline unsigned atomicCAS(unsigned* at, unsigned expected, unsigned value) {
  return __sync_val_compare_and_swap(at, expected, value);
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

namespace wherry {

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
inline float quick_exp2(float x) { return exp2f(x); }
inline float quick_sqrt(float x) { return sqrtf(x); }

inline unsigned short float_to_brain(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <bool brain>
unsigned pair_of(float first, float second) {
  const auto round = brain ? float_to_brain : float_to_half;
  return round(first) | unsigned(round(second)) << 16;
}

template <bool transposed>
void load_matrices(unsigned (&parts)[4], const void* shared_row) {
  const auto rows = of_lanes(static_cast<const unsigned short*>(shared_row));
  const int row = own_lane() / 4, column = own_lane() % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    auto at = [&](int c) -> unsigned { return transposed ? rows[8 * i + c][row] : rows[8 * i + row][c]; };
    parts[i] = at(column) | at(column + 1) << 16;
  }
}

template <bool brain>
void multiply_tiles(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  struct Share {
    unsigned a[4], b[2];
  };
  const Share* shares = of_lanes(Share{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  auto widen = [](unsigned pair, int k) {
    const unsigned short bits = pair >> k % 2 * 16;
    return brain ? __builtin_bit_cast(float, unsigned(bits) << 16) : half_to_float(bits);
  };
  for (int i = 0; i < 4; ++i) {
    const int row = own_lane() / 4, column = own_lane() % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) {
      sums[i] += widen(shares[4 * row + k % 8 / 2].a[i / 2 + k / 8 * 2], k) *
                 widen(shares[4 * column + k % 8 / 2].b[k / 8], k);
    }
  }
}

}  // namespace wherry

// Calls a kernel with arguments as the driver is given them.
template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...), void** arguments) {
  struct InOrder {
    InOrder(void (*kernel)(Parameters...), const Parameters&... values) { kernel(values...); }
  };
  InOrder{kernel, *static_cast<const Parameters*>(*arguments++)...};
}

template <class... Parameters>
void measure_parameters(void (*)(Parameters...), int* sizes) {
  ((*sizes++ = sizeof(Parameters)), ...);
}
