// Attention over rows packed end to end. It treats all tokens as one sequence in which each query sees one stretch of
// keys, so short rows share a tile and no launch depends on the lengths of rows. A warp owns 16 tokens of one head, and
// the block passes the other side through shared memory, n tokens at a time. Nothing is added atomically.
#pragma once

#include "random.cuh"
#include "tiles.cuh"

namespace wherry {

constexpr int kMaxWarps = 4;

struct alignas(16) Query {
  int first_key, end_key;
  float log_sum, mean;  // for backward: in base 2, and that of the weights' gradients under the weights
  Dropout::Row mask;    // shifted, so that a key's number among all tokens is its feature

  bool sees(int key) const { return key >= first_key && key < end_key; }
  bool sees_all(int first, int count) const { return first >= first_key && first + count <= end_key; }
};

template <class T>
struct Attention {
  Fault fault;
  Tokens<T> query, key, value;
  const Index *offsets, *key_offsets;
  Index rows, heads, group, causal;
  double scale;
  Dropout dropout;

  int own_count() const { return blockDim.x / 2; }
  int own_first() const { return blockIdx.x * own_count(); }

  Index row_of(const Index* starts, Index token) const {
    Index low = 0;
    for (Index high = rows; high - low > 1;) (starts[(low + high) / 2] > token ? high : low) = (low + high) / 2;
    return low;
  }

  // Wrong offsets are reported. Until then, these keep every read within the tensors.
  static int within(Index token, const Tokens<T>& tokens) { return greatest<Index>(0, least(token, tokens.count)); }

  void check_offsets() const {
    for (Index row = threadIdx.x; row <= rows && blockIdx.x + blockIdx.y == 0; row += blockDim.x) {
      auto fits = [&](const Index* starts, Index count) {
        return (row || starts[0] == 0) && (row < rows ? starts[row] <= starts[row + 1] : starts[row] == count);
      };
      if (!fits(offsets, query.count) || !fits(key_offsets, key.count)) fault.report(Fault::kOffsets);
    }
  }

  // A causal row's last query sees every key, also when there are fewer queries than keys.
  Query describe(Index token, Index head) const {
    if (token >= query.count || rows == 0) return {};
    const Index row = row_of(offsets, token), first = key_offsets[row], end = key_offsets[row + 1];
    const Index seen = causal ? greatest(first, end - (offsets[row + 1] - 1 - token)) : end;
    Dropout::Row mask = dropout.row(token);
    mask.start += head * (end - first) - first;
    return {within(first, key), within(seen, key), 0, 0, mask};
  }

  // For a block of queries: describes them, then calls body(first key, keys, values) for each tile that the warp sees.
  template <int n, int size, class Begin, class Body>
  void for_keys(Tile<T, size> buffers, Begin begin, Body body) const {
    __shared__ Query described[16 * kMaxWarps];
    if (threadIdx.x < own_count()) described[threadIdx.x] = describe(own_first() + threadIdx.x, blockIdx.y);
    __syncthreads();
    const int last = least<Index>(own_count(), query.count - own_first()) - 1, warp_first = threadIdx.x / 32 * 16;
    const int end = described[last].end_key, warp_start = described[warp_first].first_key;
    const int warp_end = warp_first <= last ? described[least(warp_first + 15, last)].end_key : 0;
    const int head = blockIdx.y / int(group);
    auto load = [&](int start, int stage) {
      if (start >= end) return;
      buffers.from(2 * stage * n).start_loading(key, head, start, n);
      buffers.from((2 * stage + 1) * n).start_loading(value, head, start, n);
    };
    load(described[0].first_key, 0);
    WHERRY_EACH(half, 2) begin(half, described[own_row(half)]);
    for (int start = described[0].first_key, stage = 0; start < end; start += n, stage ^= 1) {
      finish_copies();
      __syncthreads();
      load(start + n, stage ^ 1);
      if (start < warp_end && start + n > warp_start)
        body(start, buffers.from(2 * stage * n), buffers.from((2 * stage + 1) * n));
    }
    finish_copies();
  }
};

template <class T, int size, int n>
__global__ void __launch_bounds__(32 * kMaxWarps)
    attention(const __grid_constant__ Attention<T> task, Tokens<T> out, float* log_sums) {
  const Tile<T, size> queries{reinterpret_cast<T*>(dynamic_shared())};
  queries.start_loading(task.query, blockIdx.y, task.own_first(), task.own_count());
  task.check_offsets();
  const float factor = float(task.scale) * kLog2E, lowest = -infinity<float>();
  Query own[2];
  Sums<size> results{};
  float largest[2] = {lowest, lowest}, sums[2] = {};
  auto begin = [&](int half, const Query& query) { own[half] = query; };
  task.template for_keys<n>(queries.from(task.own_count()), begin, [&](int start, auto keys, auto values) {
    Sums<n> weights = queries.template score<n>(keys);
    WHERRY_EACH(half, 2) {
      float top = largest[half];
      WHERRY_EACH(j, n / 8) WHERRY_EACH(i, 2) weights.part[j][2 * half + i] *= factor;
      if (!own[half].sees_all(start, n)) {
        WHERRY_EACH(j, n / 8) WHERRY_EACH(i, 2) {
          if (!own[half].sees(start + own_column(j) + i)) weights.part[j][2 * half + i] = lowest;
        }
      }
      WHERRY_EACH(j, n / 8) WHERRY_EACH(i, 2) top = fmaxf(top, weights.part[j][2 * half + i]);
      top = warp_fold<4>(top, Larger());
      const float shift = top == lowest ? 0 : top, fade = quick_exp2(largest[half] - shift);
      largest[half] = top, sums[half] *= fade;
      WHERRY_EACH(j, size / 8) WHERRY_EACH(i, 2) results.part[j][2 * half + i] *= fade;
      WHERRY_EACH(j, n / 8) WHERRY_EACH(i, 2) {
        float& weight = weights.part[j][2 * half + i];
        sums[half] += weight = quick_exp2(weight - shift);
      }
      if (task.dropout) {
        WHERRY_EACH(j, n / 8) WHERRY_EACH(i, 2) {
          weights.part[j][2 * half + i] *= task.dropout.factor(own[half].mask, start + own_column(j) + i);
        }
      }
    }
    values.mix(weights, results);
  });
  WHERRY_EACH(half, 2) {
    const float sum = warp_fold<4>(sums[half], Plus());
    store_row(results, half, sum == 0 ? 0 : 1 / sum, out, blockIdx.y, task.own_first());
    const Index token = task.own_first() + own_row(half);
    if (lane() % 4 == 0 && token < out.count)
      log_sums[token * task.heads + blockIdx.y] = largest[half] / kLog2E + logf(sum);
  }
}

// Turns scores into their weights after dropout, and the gradients of those weights into the gradients of the scores.
// Each is that of query_at(j, i) and key_at(j, i). Most tiles of a long row have no masked score.
template <class T, int n, class QueryAt, class KeyAt>
inline void differentiate(const Attention<T>& task, bool all_seen, QueryAt query_at, KeyAt key_at, Sums<n>& scores,
                          Sums<n>& slopes) {
  const float factor = float(task.scale) * kLog2E;
  auto for_all = [&](bool plain) {
    WHERRY_EACH(j, n / 8) WHERRY_EACH(i, 4) {
      const Query query = query_at(j, i);
      float &score = scores.part[j][i], &slope = slopes.part[j][i];
      const float kept = !plain && task.dropout ? task.dropout.factor(query.mask, key_at(j, i)) : 1;
      const float weight = quick_exp2(score * factor - query.log_sum);
      const bool seen = plain || query.sees(key_at(j, i));
      slope = seen ? weight * (slope * kept - query.mean) : 0;
      score = seen ? weight * kept : 0;
    }
  };
  all_seen && !task.dropout ? for_all(true) : for_all(false);
}

// It also leaves each query's description in `described`, [heads, tokens], for the kernel of the keys.
template <class T, int size, int n>
__global__ void __launch_bounds__(32 * kMaxWarps)
    attention_for_queries(const __grid_constant__ Attention<T> task, Tokens<T> grad, Tokens<T> out,
                          const float* log_sums, Query* described, Tokens<T> for_query) {
  const Tile<T, size> queries{reinterpret_cast<T*>(dynamic_shared())}, gradients = queries.from(task.own_count());
  queries.start_loading(task.query, blockIdx.y, task.own_first(), task.own_count());
  gradients.start_loading(grad, blockIdx.y, task.own_first(), task.own_count());
  Query own[2];
  Sums<size> results{};
  auto begin = [&](int half, const Query& query) {
    const Index token = task.own_first() + own_row(half);
    const bool present = token < out.count;
    float mean = 0;
    WHERRY_EACH(run, size / 32) {
      const int column = 32 * run + lane() % 4 * 8, count = present ? out.features - column : 0;
      const auto a = read<float, 8>(grad.data, grad.offset(token, blockIdx.y) + column, count);
      const auto b = read<float, 8>(out.data, out.offset(token, blockIdx.y) + column, count);
      WHERRY_EACH(i, 8) mean += a[i] * b[i];
    }
    own[half] = query;
    own[half].mean = warp_fold<4>(mean, Plus());
    own[half].log_sum = present ? log_sums[token * task.heads + blockIdx.y] * kLog2E : 0;
    if (present && lane() % 4 == 0) described[blockIdx.y * out.count + token] = own[half];
  };
  task.template for_keys<n>(gradients.from(task.own_count()), begin, [&](int start, auto keys, auto values) {
    Sums<n> scores = queries.template score<n>(keys), slopes = gradients.template score<n>(values);
    differentiate(
        task, own[0].sees_all(start, n) && own[1].sees_all(start, n), [&](int, int i) { return own[i / 2]; },
        [&](int j, int i) { return start + own_column(j) + i % 2; }, scores, slopes);
    keys.mix(slopes, results);
  });
  WHERRY_EACH(half, 2) store_row(results, half, task.scale, for_query, blockIdx.y, task.own_first());
}

// A block owns keys of one key head, and goes through the queries of every head in its group.
template <class T, int size, int n>
__global__ void __launch_bounds__(32 * kMaxWarps)
    attention_for_keys(const __grid_constant__ Attention<T> task, Tokens<T> grad, const Query* described,
                       Tokens<T> for_key, Tokens<T> for_value) {
  __shared__ Query passing[2][n];
  __shared__ int starts[kMaxWarps], ends[kMaxWarps];  // of the queries that may see each warp's keys
  const Tile<T, size> keys{reinterpret_cast<T*>(dynamic_shared())}, values = keys.from(task.own_count());
  const Tile<T, size> buffers = values.from(task.own_count());
  keys.start_loading(task.key, blockIdx.y, task.own_first(), task.own_count());
  values.start_loading(task.value, blockIdx.y, task.own_first(), task.own_count());
  const int warp = threadIdx.x / 32;
  if (lane() < 2) {
    const Index key = least<Index>(task.own_first() + 16 * warp + 15 * lane(), task.key.count - 1);
    const Index row = task.row_of(task.key_offsets, key), first = task.offsets[row];
    const Index end = task.offsets[least(row + 1, task.rows)],
                later = task.key_offsets[least(row + 1, task.rows)] - key;
    (lane() ? ends : starts)[warp] = task.within(lane()        ? end
                                                 : task.causal ? greatest(first, end - later)
                                                               : first,
                                                 grad);
  }
  __syncthreads();
  const int first = starts[0], tiles = (greatest(ends[blockDim.x / 32 - 1] - first, 0) + n - 1) / n;
  const int steps = tiles * task.group;
  auto load = [&](int step) {
    if (step >= steps) return;
    const int head = blockIdx.y * task.group + step / tiles, start = first + step % tiles * n;
    buffers.from(step % 2 * 2 * n).start_loading(task.query, head, start, n);
    buffers.from((step % 2 * 2 + 1) * n).start_loading(grad, head, start, n);
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
      char* target = reinterpret_cast<char*>(&passing[step % 2][i]);
      const char* source = reinterpret_cast<const char*>(described + head * grad.count + start + i);
      if (start + i < grad.count) start_copy(target, source), start_copy(target + 16, source + 16);
      if (start + i >= grad.count) passing[step % 2][i] = {};
    }
  };
  Sums<size> key_sums{}, value_sums{};
  load(0);
  for (int step = 0; step < steps; ++step) {
    finish_copies();
    __syncthreads();
    load(step + 1);
    const int start = first + step % tiles * n;
    if (start >= ends[warp] || start + n <= starts[warp]) continue;
    const Tile<T, size> queries = buffers.from(step % 2 * 2 * n), gradients = queries.from(n);
    Sums<n> weights = keys.template score<n>(queries), slopes = values.template score<n>(gradients);
    const Query* tile = passing[step % 2];  // what they see only moves forward
    const int own = task.own_first() + 16 * warp;
    differentiate(
        task, tile[0].sees_all(own, 16) && tile[n - 1].sees_all(own, 16),
        [&](int j, int i) { return tile[own_column(j) + i % 2]; },
        [&](int, int i) { return task.own_first() + own_row(i / 2); }, weights, slopes);
    gradients.mix(weights, value_sums);
    queries.mix(slopes, key_sums);
  }
  finish_copies();
  WHERRY_EACH(half, 2) {
    store_row(key_sums, half, task.scale, for_key, blockIdx.y, task.own_first());
    store_row(value_sums, half, 1, for_value, blockIdx.y, task.own_first());
  }
}

}  // namespace wherry
