// A whole sequence through an LSTM or a GRU, in contiguous float32 [steps, batch, ...]. The input's share of the gates
// is computed beforehand, for all steps at once. A GRU is told by its having no cell state.
#include "cpu/gemm.h"
#include "formulas.h"

namespace wherry {
namespace {

using formula::sigmoid_float32, formula::tanh_float32;

constexpr Format kFloats{DType::Float32, false};

// The weight [gates, size] between steps.
class Recurrence {
 public:
  Recurrence(const Operand& weight, bool backward) : columns_(weight.size(backward)), depth_(weight.size(!backward)) {
    thread_local Scratch scratch;
    float* panels = scratch.take(packed_right_size(kFloats, columns_, depth_));
    const Factor factor{weight.data, DType::Float32, weight.stride(backward), weight.stride(!backward)};
    pack_whole_right(factor, kFloats, columns_, depth_, panels);
    panels_ = panels;
  }

  void multiply(const float* left, int64_t rows, Target target, int threads) const {
    run_product({{reinterpret_cast<const char*>(left), DType::Float32, depth_, 1},
                 {},
                 rows,
                 columns_,
                 depth_,
                 kFloats,
                 target,
                 panels_},
                threads);
  }

  // Rows do not depend on each other. If the weight fits a core's cache, or the rows are many, each thread takes
  // some of them through all steps without waiting for another.
  template <class Body>
  void for_rows(int64_t batch, Body body) const {
    const int threads = wherry_host.threads();
    const int64_t least = columns_ * depth_ <= (1 << 18) ? 4 : 4 * kTileRows;
    if (batch < least * threads) return body(0, batch, threads);
    parallel_ranges(batch, divide_up(batch, threads),
                    [&](int64_t first, int64_t last) { body(first, last - first, 1); });
  }

 private:
  const int64_t columns_, depth_;
  const float* panels_;
};

template <class Body>
void for_units(int64_t size, Body body) {
  WHERRY_INDEPENDENT
  for (int64_t i = 0; i < size; ++i) body(i);
}

}  // namespace

// Operands: the input's share, weight, bias, first hidden and cell state; every step's hidden and cell state, and
// its gates [steps, batch, 4 * size]: i, f, g, o, or r, z, n and the hidden share of n.
WHERRY_KERNEL(recurrent) {
  const Operand* operands = call.operands;
  const int64_t steps = operands[0].size(0), batch = operands[0].size(1), width = operands[0].size(2),
                size = operands[1].size(1);
  const Recurrence recurrence(operands[1], false);
  recurrence.for_rows(batch, [&](int64_t first, int64_t rows, int threads) {
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t at = step * batch + first;
      auto before = [&](int initial, int all) {
        return step ? operands[all].as<float>() + (at - batch) * size : operands[initial].as<float>() + first * size;
      };
      recurrence.multiply(before(3, 5), rows,
                          {operands[7].as<float>() + at * 4 * size, 4 * size, operands[2].as<float>(), 0}, threads);
      for (int64_t row = 0; row < rows; ++row) {
        const float* given = operands[0].as<float>() + (at + row) * width;
        float *gates = operands[7].as<float>() + (at + row) * 4 * size,
              *hidden = operands[5].as<float>() + (at + row) * size;
        float *third = gates + 2 * size, *fourth = gates + 3 * size;
        for_units(2 * size, [=](int64_t i) { gates[i] = sigmoid_float32(gates[i] + given[i]); });
        if (operands[4]) {
          const float* old = before(4, 6) + row * size;
          float* cell = operands[6].as<float>() + (at + row) * size;
          for_units(size, [=](int64_t i) { third[i] = tanh_float32(third[i] + given[2 * size + i]); });
          for_units(size, [=](int64_t i) { fourth[i] = sigmoid_float32(fourth[i] + given[3 * size + i]); });
          for_units(size, [=](int64_t i) {
            cell[i] = gates[size + i] * old[i] + gates[i] * third[i];
            hidden[i] = fourth[i] * tanh_float32(cell[i]);
          });
        } else {
          const float* old = before(3, 5) + row * size;
          for_units(size, [=](int64_t i) {
            const float share = third[i], candidate = tanh_float32(given[2 * size + i] + gates[i] * share);
            third[i] = candidate, fourth[i] = share;
            hidden[i] = candidate + gates[size + i] * (old[i] - candidate);
          });
        }
      }
    }
  });
}

// Operands: the gradients of all hidden and cell states, weight, the states before each step (the cell's for an LSTM,
// else the hidden ones), all cell states, gates; the gradients of the input's share, of a GRU's hidden share, and of
// the first hidden and cell state.
WHERRY_KERNEL(recurrent_backward) {
  const Operand* operands = call.operands;
  const int64_t steps = operands[6].size(0), batch = operands[6].size(1), width = operands[6].size(2),
                size = operands[2].size(1);
  const bool lstm = bool(operands[4]);
  const Recurrence recurrence(operands[2], true);
  recurrence.for_rows(batch, [&](int64_t first, int64_t rows, int threads) {
    float *all_hidden = operands[8].as<float>() + first * size,
          *all_cells = lstm ? operands[9].as<float>() + first * size : nullptr;
    std::fill_n(all_hidden, rows * size, 0.0f);
    if (lstm) std::fill_n(all_cells, rows * size, 0.0f);
    for (int64_t step = steps - 1; step >= 0; --step) {
      const int64_t at = step * batch + first;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t state = (at + row) * size;
        const float *gates = operands[5].as<float>() + 4 * state, *old = operands[3].as<float>() + state;
        float *result = operands[6].as<float>() + (at + row) * width, *hidden = all_hidden + row * size;
        auto receive = [&](const Operand& gradient, float* carried) {
          if (const float* more = gradient.as<float>())
            for_units(size, [=](int64_t i) { carried[i] += more[state + i]; });
        };
        receive(operands[0], hidden);
        if (lstm) {
          const float* cell = operands[4].as<float>() + state;
          float* carried = all_cells + row * size;
          receive(operands[1], carried);
          for_units(size, [=](int64_t i) {
            const float in = gates[i], forget = gates[size + i], candidate = gates[2 * size + i],
                        out = gates[3 * size + i];
            const float squashed = tanh_float32(cell[i]),
                        total = carried[i] + hidden[i] * out * (1 - squashed * squashed);
            result[i] = total * candidate * in * (1 - in);
            result[size + i] = total * old[i] * forget * (1 - forget);
            result[2 * size + i] = total * in * (1 - candidate * candidate);
            result[3 * size + i] = hidden[i] * squashed * out * (1 - out);
            carried[i] = total * forget;
          });
        } else {
          float* shared = operands[7].as<float>() + (at + row) * width;
          for_units(size, [=](int64_t i) {
            const float reset = gates[i], keep = gates[size + i], candidate = gates[2 * size + i];
            const float inner = hidden[i] * (1 - keep) * (1 - candidate * candidate);
            shared[i] = result[i] = inner * gates[3 * size + i] * reset * (1 - reset);
            shared[size + i] = result[size + i] = hidden[i] * (old[i] - candidate) * keep * (1 - keep);
            result[2 * size + i] = inner, shared[2 * size + i] = inner * reset;
            hidden[i] *= keep;
          });
        }
      }
      const Target target = lstm ? Target{all_hidden, size} : Target::accumulating(all_hidden, size);
      recurrence.multiply(operands[lstm ? 6 : 7].as<float>() + at * width, rows, target, threads);
    }
  });
}

}  // namespace wherry
