// Products of a warp's 16 rows with a tile in shared memory: on the tensor cores for 16-bit floats, and with plain
// multiplications for float32. A tile holds `size` features of each of its tokens.
#pragma once

#include "blocks.cuh"

namespace wherry {

// 16 rows of n sums. A thread has rows own_row(0) and own_row(1): part[j][2 * half + i] is column own_column(j) + i.
template <int n>
struct Sums {
  float part[n / 8][4];
};

inline int lane() { return threadIdx.x % 32; }
inline int own_row(int half) { return threadIdx.x / 32 * 16 + lane() / 4 + 8 * half; }
inline int own_column(int j) { return 8 * j + lane() % 4 * 2; }

// [tokens, heads, features] in global memory, with contiguous features.
template <class T>
struct Tokens {
  T* data;
  Index count, features, token_stride, head_stride;

  Index offset(Index token, Index head) const { return token * token_stride + head * head_stride; }
};

template <class T, int size>
struct Tile {
  static constexpr int kRun = 16 / sizeof(T), kPitch = size + kRun;  // the gap spreads rows over the banks

  T* data;

  Tile from(int row) const { return {data + row * kPitch}; }

  // With the whole block, to be followed by finish_copies. What the source lacks is zero.
  void start_loading(const Tokens<T>& source, Index head, Index first, int rows) const {
    constexpr int kRuns = size / kRun;  // at most a warp's, so a thread keeps to its column
    const int column = threadIdx.x % kRuns * kRun, step = blockDim.x / kRuns;
    const int present = least<Index>(rows, source.count - first), count = source.features - column;
    int row = threadIdx.x / kRuns;
    const T* at = source.data + source.offset(first + row, head) + column;
    const Index jump = step * source.token_stride;
    if (is_whole<T, kRun>(at, count, 1) && jump % kRun == 0) {
      for (; row < present; row += step, at += jump) start_copy(from(row).data + column, at);
    }
#pragma unroll 1
    for (; row < rows; row += step, at += jump) {
      *reinterpret_cast<Stored<T, kRun>*>(from(row).data + column) = fetch<kRun>(at, 0, row < present ? count : 0);
    }
  }

  // The warp's rows of this tile, times the first n of `other` transposed.
  template <int n>
  Sums<n> score(const Tile& other) const {
    Sums<n> sums{};
    if constexpr (kSame<T, float>) {
      auto run = [](const Tile& tile, int row, int k) {
        return *reinterpret_cast<const Pack<T, 4>*>(tile.from(row).data + k);
      };
#pragma unroll 1
      for (int k = 0; k < size; k += 4) {
        const Pack<T, 4> own[] = {run(*this, own_row(0), k), run(*this, own_row(1), k)};
        WHERRY_EACH(j, n / 8) WHERRY_EACH(i, 2) {
          const Pack<T, 4> theirs = run(other, own_column(j) + i, k);
          WHERRY_EACH(half, 2) WHERRY_EACH(f, 4) sums.part[j][2 * half + i] += own[half][f] * theirs[f];
        }
      }
    } else {
      WHERRY_EACH(k, size / 16) {
        unsigned a[4], b[4];
        load_matrices<false>(a, from(threadIdx.x / 32 * 16 + lane() % 16).data + 16 * k + lane() / 16 * 8);
        WHERRY_EACH(j, n / 16) {
          load_matrices<false>(b, other.from(16 * j + lane() / 16 * 8 + lane() % 8).data + 16 * k + lane() / 8 % 2 * 8);
          WHERRY_EACH(i, 2) multiply_tiles<kSame<T, Brain>>(sums.part[2 * j + i], a, b[2 * i], b[2 * i + 1]);
        }
      }
    }
    return sums;
  }

  // sums += weights times the first n rows of this tile.
  template <int n>
  void mix(const Sums<n>& weights, Sums<size>& sums) const {
    if constexpr (kSame<T, float>) {
      WHERRY_EACH(k, n / 8) {
#pragma unroll 1
        for (int holder = 0; holder < 4; ++holder) {
          float own[4];
          WHERRY_EACH(i, 4) own[i] = __shfl_sync(kWholeWarp, weights.part[k][i], lane() / 4 * 4 + holder);
          WHERRY_EACH(row, 2) WHERRY_EACH(j, size / 8) {
            const auto theirs =
                *reinterpret_cast<const Pack<T, 2>*>(from(8 * k + 2 * holder + row).data + own_column(j));
            WHERRY_EACH(half, 2) WHERRY_EACH(i, 2) sums.part[j][2 * half + i] += own[2 * half + row] * theirs[i];
          }
        }
      }
    } else {
      WHERRY_EACH(k, n / 16) {
        unsigned a[4], b[4];
        WHERRY_EACH(i, 4) {
          const auto& part = weights.part[2 * k + i / 2];
          a[i] = pair_of<kSame<T, Brain>>(part[i % 2 * 2], part[i % 2 * 2 + 1]);
        }
        WHERRY_EACH(j, size / 16) {
          load_matrices<true>(b, from(16 * k + lane() % 16).data + 16 * j + lane() / 16 * 8);
          WHERRY_EACH(i, 2) multiply_tiles<kSame<T, Brain>>(sums.part[2 * j + i], a, b[2 * i], b[2 * i + 1]);
        }
      }
    }
  }
};

// Writes one of the thread's two rows, of which the block's first is token `first`.
template <class T, int size>
inline void store_row(const Sums<size>& sums, int half, float factor, const Tokens<T>& target, Index head,
                      Index first) {
  const Index token = first + own_row(half);
  if (token >= target.count) return;
  WHERRY_EACH(j, size / 8) {
    const Pack<float, 2> values{sums.part[j][2 * half] * factor, sums.part[j][2 * half + 1] * factor};
    write(values, target.data, target.offset(token, head) + own_column(j), target.features - own_column(j));
  }
}

}  // namespace wherry
