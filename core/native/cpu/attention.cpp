// Attention over rows packed end to end. A task is one key head of one row, or a part of its query heads. It takes the
// scores a block at a time, with a running softmax forward and from the saved log-sum-exp backward, so memory grows
// only with the length.
//
// Both kernels start with query [tokens, heads, size], key and value [key tokens, key heads, size], the int64
// offsets of the rows in each, and the dropout's key and streams. Settings: scale, causal, dropout probability.
#include <array>
#include <stdexcept>

#include "cpu/convert.h"
#include "cpu/pack.h"
#include "cpu/random.h"
#include "formulas.h"

namespace wherry {
namespace {

constexpr int64_t kQueryBlock = 8 * kTileRows;
constexpr int64_t kKeyBlock = 128;
constexpr int64_t kScores = kQueryBlock * kKeyBlock;
constexpr int64_t kTokensAhead = 16;  // they lie too far apart for the hardware to follow
constexpr float kInfinity = __builtin_inff();
constexpr Format kFloats{DType::Float32, false};

void check_offsets(const Operand& offsets, int64_t tokens) {
  const int64_t *first = offsets.as<int64_t>(), *last = first + offsets.numel();
  if (*first != 0 || last[-1] != tokens || !std::is_sorted(first, last)) {
    throw std::runtime_error("packed_attention: offsets must rise from 0 to the number of tokens");
  }
}

// exp(min(x, 0)), and 0 below the normal range. That takes half the steps of the whole function.
inline Floats weight_of(Floats x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // adding it leaves an exponent's field in the low bits
  const Floats log2e = Floats{} + 1.44269504f, lowest = Floats{} - 88;
  x = x < lowest ? lowest : x;
  x = x > 0 ? Floats{} : x;
  const Floats shifted = multiply_add(x, log2e, Floats{} + kRounder), f = multiply_add(x, log2e, kRounder - shifted);
  const Floats power =
      1 + f * (0.693147f + f * (0.24022242f + f * (0.055507336f + f * (0.009671513f + f * 0.001326473f))));
  return power * reinterpret<Floats>(reinterpret<Words>(shifted) << 23);  // a minimax fit of 2^f, within 1e-7
}

// One task's view of the operands.
class Row {
 public:
  Row(const Call& call, int64_t row, int64_t key_head, int64_t part, int64_t parts)
      : query(call.operands[0]),
        key(call.operands[1]),
        value(call.operands[2]),
        first_query(call.operands[3].as<int64_t>()[row]),
        first_key(call.operands[4].as<int64_t>()[row]),
        queries(call.operands[3].as<int64_t>()[row + 1] - first_query),
        keys(call.operands[4].as<int64_t>()[row + 1] - first_key),
        key_head(key_head),
        part(part),
        heads(query.size(1) / key.size(1) / parts),
        first_head((key_head * parts + part) * heads),
        size(query.size(2)),
        stride(round_up(size, kLanes)),
        scale(reinterpret<double>(call.settings[0])),
        causal(call.settings[1]),
        dropout(call.operands[5], call.operands[6], call.settings[2]) {}

  const Operand &query, &key, &value;
  const int64_t first_query, first_key, queries, keys, key_head, part, heads, first_head, size;
  const int64_t stride;  // of a token in the buffers
  const float scale;
  const bool causal;
  const Dropout dropout;

  // A causal row's last query sees every key, also when there are fewer queries than keys.
  int64_t visible(int64_t position) const {
    return causal ? std::clamp<int64_t>(position + 1 + keys - queries, 0, keys) : keys;
  }

  int64_t transposed_size() const { return round_up(keys, kTileColumns) * size; }

  // Keys or values as the right factor of a product that sums over features.
  void transpose(const Operand& source, float* panels) const {
    const Factor lines{source.at(first_key * source.stride(0) + key_head * source.stride(1)), source.dtype(),
                       source.stride(0), 1};
    pack_right(lines, kFloats, keys, size, panels);
  }

  void read(const Operand& source, int64_t first, int64_t count, int64_t head, float* target) const {
    const Convert convert = converter(source.dtype(), DType::Float32);
    const int64_t bytes = size * item_size(source.dtype());
    for (int64_t token = first; token < first + count; ++token, target += stride) {
      const int64_t at = token * source.stride(0) + head * source.stride(1);
      fetch_ahead(source.at(at + kTokensAhead * source.stride(0)), bytes);
      convert(source.at(at), 1, reinterpret_cast<char*>(target), 1, size);
      std::fill(target + size, target + stride, 0.0f);
    }
  }

  void write(const float* source, const Operand& target, int64_t first, int64_t count, int64_t head) const {
    for (int64_t i = 0; i < count; ++i) {
      write_floats(source + i * stride, target, (first + i) * target.stride(0) + head * target.stride(1), size,
                   2 * kTokensAhead * target.stride(0));
    }
  }

  // scores[count, width] = tokens x the transposed keys or values from `start` on.
  void score(const float* tokens, int64_t count, const float* panels, int64_t start, int64_t width,
             float* scores) const {
    multiply(false, Left::plain(tokens, stride, 1), Right::packed(panels + start * size, size), {scores, kKeyBlock},
             count, round_up(width, kLanes), size);
  }

  // sums[count, size] += weights[count, depth] x tokens[depth, size]
  void mix(Left weights, int64_t count, const float* tokens, int64_t depth, float* sums) const {
    multiply(false, weights, Right::plain(tokens, stride), Target::accumulating(sums, stride), count, stride, depth);
  }

  void drop(int64_t position, int64_t head, int64_t start, float* weights, int64_t count) const {
    dropout.apply(first_query + position, head * keys + start, weights, weights, count);
  }

  // Turns the first `seen` scores into exp((score - top) * scale - shift), and the rest of `padded` into 0. The lanes
  // of the result add up to their sum.
  Floats exponentiate(float* scores, int64_t seen, int64_t padded, float top, float shift = 0) const {
    const float factor = scale;
    auto weights_at = [=](int64_t i) { return weight_of((load(scores + i) - top) * factor - shift); };
    Floats sums{};
    int64_t i = 0;
    for (; i + kLanes <= seen; i += kLanes) {
      const Floats weights = weights_at(i);
      store(scores + i, weights), sums += weights;
    }
    if (i < seen) {
      Floats lanes;
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
      const Floats weights = lanes < float(seen - i) ? weights_at(i) : Floats{};
      store(scores + i, weights), sums += weights, i += kLanes;
    }
    for (; i < padded; i += kLanes) store(scores + i, Floats{});
    return sums;
  }

  // Calls body(head, first position, count) for each block of queries.
  template <class Body>
  void for_query_blocks(Body body) const {
    for (int64_t head = first_head; head < first_head + heads; ++head) {
      for (int64_t first = 0; first < queries; first += kQueryBlock)
        body(head, first, std::min(kQueryBlock, queries - first));
    }
  }
};

// With a few long rows, each query head is a task of its own. Results may not depend on the number of threads.
int64_t parts_of_a_key_head(const Call& call) {
  const int64_t rows = call.operands[3].numel() - 1, key_heads = call.operands[1].size(1);
  const bool splits = rows * key_heads < 16 && call.operands[0].size(0) >= rows * kKeyBlock && key_heads;
  return splits ? std::max<int64_t>(call.operands[0].size(1) / key_heads, 1) : 1;
}

template <class Body>
void for_rows(const Call& call, Body body) {
  check_offsets(call.operands[3], call.operands[0].size(0));
  check_offsets(call.operands[4], call.operands[1].size(0));
  const int64_t parts = parts_of_a_key_head(call), heads = call.operands[1].size(1) * parts;
  const int64_t tasks = (call.operands[3].numel() - 1) * heads;
  // Short rows go several heads to a task: neighbouring heads share cache lines.
  const int64_t grain =
      std::clamp<int64_t>(rows_per_task(4 * parts * call.operands[1].numel() / std::max<int64_t>(tasks, 1)), 1, heads);
  parallel_ranges(tasks, grain, [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    for (int64_t task = first; task < last; ++task)
      body(Row(call, task / heads, task % heads / parts, task % parts, parts), scratch);
  });
}

template <size_t count>
std::array<float*, count> carve(Scratch& scratch, const int64_t (&sizes)[count]) {
  int64_t total = 0;
  for (int64_t size : sizes) total += round_up(size, 16);
  std::array<float*, count> parts{scratch.take(total)};
  for (size_t i = 1; i < count; ++i) parts[i] = parts[i - 1] + round_up(sizes[i - 1], 16);
  return parts;
}

// One query, as in generation. Reading the keys and values is then most of the work, so they are used where they lie,
// once for all of the task's heads.
void attend_one(const Row& row, Scratch& scratch, const Operand& output, const Operand& log_sums) {
  const int64_t padded = round_up(row.keys, kLanes), block = row.heads * row.stride;
  const auto parts = carve(scratch, {block, block, row.heads * padded, kKeyBlock * row.stride});
  float *queries = parts[0], *results = parts[1], *scores = parts[2], *buffer = parts[3];
  // Calls body(first key, count, their values, the stride between them).
  auto for_blocks = [&](const Operand& source, auto body) {
    const bool in_place = source.dtype() == DType::Float32 && row.size == row.stride;
    for (int64_t start = 0; start < row.keys; start += kKeyBlock) {
      const int64_t count = std::min(kKeyBlock, row.keys - start), first = row.first_key + start;
      if (!in_place) row.read(source, first, count, row.key_head, buffer);
      body(start, count,
           in_place ? source.as<float>() + first * source.stride(0) + row.key_head * source.stride(1) : buffer,
           in_place ? source.stride(0) : row.stride);
    }
  };
  auto fetch = [&](const float* token) { fetch_ahead(token, row.size * sizeof(float)); };
  for (int64_t i = 0; i < row.heads; ++i)
    row.read(row.query, row.first_query, 1, row.first_head + i, queries + i * row.stride);
  for_blocks(row.key, [&](int64_t start, int64_t count, const float* keys, int64_t stride) {
    for (int64_t j = start; j < start + count; ++j, keys += stride) {
      fetch(keys + 8 * stride);
      for (int64_t i = 0; i < row.heads; ++i) scores[i * padded + j] = dot(queries + i * row.stride, keys, row.stride);
    }
  });
  for (int64_t i = 0; i < row.heads; ++i) {
    float* const weights = scores + i * padded;
    const float top = largest_of(weights, row.keys);
    const float sum = across(row.exponentiate(weights, row.keys, padded, top), plus), inverse = 1 / sum;
    for (int64_t j = 0; j < padded; ++j) weights[j] *= inverse;
    log_sums.as<float>()[row.first_query * log_sums.stride(0) + row.first_head + i] =
        top * row.scale + formula::log_float32(sum);
  }
  std::fill_n(results, block, 0.0f);
  for_blocks(row.value, [&](int64_t start, int64_t count, const float* values, int64_t stride) {
    constexpr int64_t kAtOnce = 16;
    for (int64_t j = 0; j < count; j += kAtOnce) {
      for (int64_t ahead = kAtOnce; ahead < 2 * kAtOnce; ++ahead) fetch(values + (j + ahead) * stride);
      multiply(false, Left::plain(scores + start + j, padded, 1), Right::plain(values + j * stride, stride),
               Target::accumulating(results, row.stride), row.heads, row.stride, std::min(kAtOnce, count - j));
    }
  });
  for (int64_t i = 0; i < row.heads; ++i)
    row.write(results + i * row.stride, output, row.first_query, 1, row.first_head + i);
}

}  // namespace

// Outputs: the result, and the float32 log-sum-exp [tokens, heads]. The scale is positive.
WHERRY_KERNEL(attention) {
  const Operand &output = call.operands[7], &log_sums = call.operands[8];
  for_rows(call, [&](const Row& row, Scratch& scratch) {
    if (!row.queries) return;  // such as the unused part of a key-value cache
    if (row.queries == 1 && row.keys && !row.dropout) return attend_one(row, scratch, output, log_sums);
    const int64_t block = kQueryBlock * row.stride;
    const auto parts = carve(scratch, {row.transposed_size(), row.keys * row.stride, block, block, kScores});
    float *keys = parts[0], *values = parts[1], *queries = parts[2], *results = parts[3], *scores = parts[4];
    row.transpose(row.key, keys);
    row.read(row.value, row.first_key, row.keys, row.key_head, values);
    row.for_query_blocks([&](int64_t head, int64_t first, int64_t count) {
      float largest[kQueryBlock];
      Floats lane_sums[kQueryBlock];
      std::fill_n(lane_sums, count, Floats{});
      std::fill_n(largest, count, -kInfinity);
      std::fill_n(results, count * row.stride, 0.0f);
      row.read(row.query, row.first_query + first, count, head, queries);
      auto rescale = [&](int64_t i, float factor) {
        for (float *at = results + i * row.stride, *end = at + row.stride; at < end; at += kLanes)
          store(at, load(at) * factor);
      };
      for (int64_t start = 0, end = row.visible(first + count - 1); start < end; start += kKeyBlock) {
        const int64_t width = std::min(kKeyBlock, end - start), padded = round_up(width, kLanes);
        row.score(queries, count, keys, start, width, scores);
        auto seen = [&](int64_t i) { return std::clamp<int64_t>(row.visible(first + i) - start, 0, width); };
        float fades[kQueryBlock];
        for (int64_t i = 0; i < count; ++i) {
          const float top = std::max(largest[i], largest_of(scores + i * kKeyBlock, seen(i)));
          fades[i] = top > largest[i] ? (largest[i] - top) * row.scale : 0, largest[i] = top;
        }
        if (start > 0) {
          for (int64_t i = 0; i < count; ++i) fades[i] = formula::exp_float32(fades[i]);
          for (int64_t i = 0; i < count; ++i) lane_sums[i] *= fades[i], rescale(i, fades[i]);
        }
        for (int64_t i = 0; i < count; ++i) {
          float* weights = scores + i * kKeyBlock;
          lane_sums[i] += row.exponentiate(weights, seen(i), padded, largest[i]);
          if (row.dropout) row.drop(first + i, head, start, weights, padded);
        }
        row.mix(Left::plain(scores, kKeyBlock, 1), count, values + start * row.stride, width, results);
      }
      float sums[kQueryBlock], logs[kQueryBlock];
      for (int64_t i = 0; i < count; ++i) sums[i] = across(lane_sums[i], plus);
      for (int64_t i = 0; i < count; ++i) logs[i] = largest[i] * row.scale + formula::log_float32(sums[i]);
      for (int64_t i = 0; i < count; ++i) {
        rescale(i, sums[i] == 0 ? 0 : 1 / sums[i]);
        log_sums.as<float>()[(row.first_query + first + i) * log_sums.stride(0) + head] = logs[i];
      }
      row.write(results, output, row.first_query + first, count, head);
    });
  });
}

// Further inputs: the result's gradient, the result, the log-sum-exp. Outputs: the gradients of query, key and value.
WHERRY_KERNEL(attention_backward) {
  const Operand *operands = call.operands, &log_sums = operands[9];
  // What the parts of each key head add to its gradients: [part][keys or values][token][key head][feature].
  const int64_t shares = parts_of_a_key_head(call), key_heads = operands[1].size(1), size = operands[1].size(2);
  const int64_t all = operands[1].numel(), lines = operands[1].size(0) * key_heads;
  thread_local Scratch shared;
  float* const partial = shares > 1 ? shared.take(2 * shares * all) : nullptr;
  for_rows(call, [&](const Row& row, Scratch& scratch) {
    const int64_t block = kQueryBlock * row.stride, whole = row.keys * row.stride, transposed = row.transposed_size();
    const auto parts =
        carve(scratch, {transposed, transposed, whole, whole, whole, block, block, block, kScores, kScores});
    float *key_panels = parts[0], *value_panels = parts[1], *keys = parts[2], *for_keys = parts[3];
    float *for_values = parts[4], *queries = parts[5], *gradients = parts[6], *for_queries = parts[7];
    float *all_weights = parts[8], *for_scores = parts[9];
    row.transpose(row.key, key_panels);
    row.transpose(row.value, value_panels);
    row.read(row.key, row.first_key, row.keys, row.key_head, keys);
    std::fill_n(for_keys, whole, 0.0f);
    std::fill_n(for_values, whole, 0.0f);
    row.for_query_blocks([&](int64_t head, int64_t first, int64_t count) {
      const int64_t token = row.first_query + first;
      row.read(row.query, token, count, head, queries);
      row.read(operands[7], token, count, head, gradients);
      row.read(operands[8], token, count, head, for_queries);
      float means[kQueryBlock];  // of the weights' gradients under the weights
      for (int64_t i = 0; i < count; ++i)
        means[i] = dot(gradients + i * row.stride, for_queries + i * row.stride, row.stride);
      std::fill_n(for_queries, count * row.stride, 0.0f);
      for (int64_t start = 0, end = row.visible(first + count - 1); start < end; start += kKeyBlock) {
        const int64_t width = std::min(kKeyBlock, end - start), padded = round_up(width, kLanes);
        row.score(queries, count, key_panels, start, width, all_weights);
        row.score(gradients, count, value_panels, start, width, for_scores);
        for (int64_t i = 0; i < count; ++i) {
          float *weights = all_weights + i * kKeyBlock, *slopes = for_scores + i * kKeyBlock, plain[kKeyBlock];
          const int64_t seen = std::clamp<int64_t>(row.visible(first + i) - start, 0, width);
          row.exponentiate(weights, seen, padded, 0, log_sums.as<float>()[(token + i) * log_sums.stride(0) + head]);
          for (int64_t j = 0; j < padded; j += kLanes) store(plain + j, load(weights + j));
          if (row.dropout) row.drop(first + i, head, start, weights, padded);
          for (int64_t j = 0; j < padded; j += kLanes) {
            store(slopes + j, (load(weights + j) * load(slopes + j) - load(plain + j) * means[i]) * row.scale);
          }
        }
        row.mix(Left::plain(all_weights, 1, kKeyBlock), width, gradients, count, for_values + start * row.stride);
        row.mix(Left::plain(for_scores, 1, kKeyBlock), width, queries, count, for_keys + start * row.stride);
        row.mix(Left::plain(for_scores, kKeyBlock, 1), count, keys + start * row.stride, width, for_queries);
      }
      row.write(for_queries, operands[10], token, count, head);
    });
    for (int which = 0; which < 2; ++which) {
      const float* sums = which ? for_values : for_keys;
      if (!partial) row.write(sums, operands[11 + which], row.first_key, row.keys, row.key_head);
      for (int64_t i = 0; partial && i < row.keys; ++i) {
        std::copy_n(sums + i * row.stride, size,
                    partial + (2 * row.part + which) * all + ((row.first_key + i) * key_heads + row.key_head) * size);
      }
    }
  });
  parallel_ranges(partial ? 2 * lines : 0, rows_per_task(shares * size), [&](int64_t first, int64_t last) {
    for (int64_t line = first; line < last; ++line) {
      float* const sums = partial + line * size;
      for (int64_t part = 1; part < shares; ++part) {
        for (int64_t i = 0; i < size; ++i) sums[i] += sums[2 * part * all + i];
      }
      const Operand& target = operands[11 + line / lines];
      write_floats(sums, target, line % lines / key_heads * target.stride(0) + line % key_heads * target.stride(1),
                   size);
    }
  });
}

}  // namespace wherry
