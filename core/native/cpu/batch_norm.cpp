// Batch norm over contiguous [rows, channels]. Everything with one value for each channel is float32.
// Settings: rows, channels, epsilon, whether the statistics are the batch's own, whether ReLU follows.
#include <cmath>
#include <vector>

#include "cpu/convert.h"

namespace wherry {
namespace {

// The same expression forward and backward, so that both find the same side of the ReLU.
inline float normalised(float x, float mean, float slope, float shift) { return (x - mean) * slope + shift; }

struct Batch {
  int64_t rows, channels;
  double epsilon;
  int64_t training, relu;

  // A few rows are taken as one, so that the loops are long whatever the channels.
  int64_t width() const { return channels * std::max<int64_t>(1, std::min(256 / channels, rows)); }

  std::vector<float> repeated(const std::vector<float>& values) const {
    std::vector<float> result(width());
    for (int64_t i = 0; i < width(); i += channels) std::copy(values.begin(), values.end(), result.begin() + i);
    return result;
  }

  int64_t slab() const {
    return width() * std::max<int64_t>(rows_per_task(width()), divide_up(rows * channels, 256 * width()));
  }

  // Calls body(slab, first element, count, two buffers) for each wide row.
  template <class Body>
  void for_rows(Body body) const {
    const int64_t step = width(), size = slab();
    parallel_ranges(rows * channels, size, [&](int64_t first, int64_t last) {
      thread_local Scratch scratch;
      float* buffers = scratch.take(2 * step);
      for (int64_t at = first; at < last; at += step)
        body(first / size, at, std::min(step, last - at), buffers, buffers + step);
    });
  }

  // Each channel's two sums, to which add(first element, count, two buffers, the sums, the other sums) adds a wide row.
  template <class Add>
  std::vector<double> moments(Add add) const {
    const int64_t step = width();
    std::vector<float> partial(divide_up(rows * channels, slab()) * 2 * step);
    for_rows([&](int64_t slab, int64_t at, int64_t count, float* first_buffer, float* second_buffer) {
      float* const sums = partial.data() + 2 * slab * step;
      add(at, count, first_buffer, second_buffer, sums, sums + step);
    });
    std::vector<double> totals(2 * channels);
    for (size_t at = 0; at < partial.size(); at += channels) {
      double* total = totals.data() + at / step % 2 * channels;
      for (int64_t i = 0; i < channels; ++i) total[i] += partial[at + i];
    }
    return totals;
  }

  std::vector<float> values_of(const Operand& operand, float otherwise = 0) const {
    return operand ? std::vector<float>(operand.as<float>(), operand.as<float>() + channels)
                   : std::vector<float>(channels, otherwise);
  }

  std::vector<float> slopes(const Operand& weight, const std::vector<float>& variance) const {
    std::vector<float> result = values_of(weight, 1);
    for (int64_t i = 0; i < channels; ++i) result[i] /= std::sqrt(variance[i] + epsilon);
    return result;
  }
};

}  // namespace

// Operands: input, weight, bias, when not training mean and variance, residual; output, mean, variance.
WHERRY_KERNEL(batch_norm) {
  const Batch& batch = settings_of<Batch>(call);
  const Operand *operands = call.operands, &input = operands[0];
  std::vector<float> mean = batch.values_of(operands[3]), variance = batch.values_of(operands[4]);
  if (batch.training) {
    // Sums around a rough mean, taken from a few rows, lose nothing to cancellation.
    const int64_t samples = std::min<int64_t>(batch.rows, 16);
    for (int64_t sample = 0; sample < samples; ++sample) {
      const float* row = read_floats(input, (2 * sample + 1) * batch.rows / (2 * samples) * batch.channels,
                                     batch.channels, variance.data());
      for (int64_t i = 0; i < batch.channels; ++i) mean[i] += row[i] / samples;
    }
    const std::vector<float> centres = batch.repeated(mean);
    const std::vector<double> sums =
        batch.moments([&](int64_t at, int64_t count, float* buffer, float*, float* sums, float* squares) {
          const float *x = read_floats(input, at, count, buffer), *centre = centres.data();
          WHERRY_INDEPENDENT
          for (int64_t i = 0; i < count; ++i) {
            const float value = x[i] - centre[i];
            sums[i] += value, squares[i] += value * value;
          }
        });
    for (int64_t i = 0; i < batch.channels; ++i) {
      const double error = sums[i] / batch.rows;
      mean[i] += error, variance[i] = std::max(sums[batch.channels + i] / batch.rows - error * error, 0.0);
    }
  }
  std::copy(mean.begin(), mean.end(), operands[7].as<float>());
  std::copy(variance.begin(), variance.end(), operands[8].as<float>());
  const std::vector<float> wide[] = {batch.repeated(mean), batch.repeated(batch.slopes(operands[1], variance)),
                                     batch.repeated(batch.values_of(operands[2]))};
  const Operand &residual = operands[5], &output = operands[6];
  batch.for_rows([&](int64_t, int64_t at, int64_t count, float* first_buffer, float* second_buffer) {
    const float *centre = wide[0].data(), *gain = wide[1].data(), *shift = wide[2].data();
    const float* x = read_floats(input, at, count, first_buffer);
    float* results = floats_for(output, at, first_buffer);
    const float least = batch.relu ? 0 : -__builtin_inff();
    auto rectify = [least](float value) { return value < least ? least : value; };
    if (residual) {
      const float* skipped = read_floats(residual, at, count, second_buffer);
      WHERRY_INDEPENDENT
      for (int64_t i = 0; i < count; ++i)
        results[i] = rectify(normalised(x[i], centre[i], gain[i], shift[i]) + skipped[i]);
    } else {
      WHERRY_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) results[i] = rectify(normalised(x[i], centre[i], gain[i], shift[i]));
    }
    write_floats(results, output, at, count);
  });
}

// Operands: gradient, input, weight, mean, variance, the result if ReLU followed, bias; the gradients of input,
// weight, bias and, if one was added before the ReLU, the residual. Only then is the result read.
WHERRY_KERNEL(batch_norm_backward) {
  const Batch& batch = settings_of<Batch>(call);
  const Operand *operands = call.operands, &input = operands[1], &for_input = operands[7], &gated = operands[10];
  const std::vector<float> variance = batch.values_of(operands[4]), gain = batch.slopes(operands[2], variance);
  const std::vector<float> forward[] = {batch.repeated(batch.values_of(operands[3])), batch.repeated(gain),
                                        batch.repeated(batch.values_of(operands[6]))};
  const float *centres = forward[0].data(), *gains = forward[1].data(), *shifts = forward[2].data();
  const float closed = batch.relu && !gated ? 0 : __builtin_nanf("");  // nothing is at most NaN
  auto gate = [=](float g, float x, int64_t i) {
    return normalised(x, centres[i], gains[i], shifts[i]) <= closed ? 0 : g;
  };

  const std::vector<double> sums =
      batch.moments([&, centres, gate](int64_t at, int64_t count, float* first_buffer, float* second_buffer,
                                       float* sums, float* products) {
        const float* g = read_floats(operands[0], at, count, first_buffer);
        if (gated) {
          const float* results = read_floats(operands[5], at, count, second_buffer);
          float* passed = floats_for(gated, at, first_buffer);
          WHERRY_INDEPENDENT
          for (int64_t i = 0; i < count; ++i) {
            const float value = g[i];
            passed[i] = results[i] <= 0 ? 0 : value;
          }
          write_floats(g = passed, gated, at, count);
        }
        const float* x = read_floats(input, at, count, second_buffer);
        WHERRY_INDEPENDENT
        for (int64_t i = 0; i < count; ++i) {
          const float value = gate(g[i], x[i], i);
          sums[i] += value, products[i] += value * (x[i] - centres[i]);
        }
      });
  const double share = batch.training ? 1.0 / batch.rows : 0;
  std::vector<float> tilt = gain, level = gain;
  for (int64_t i = 0; i < batch.channels; ++i) {
    const double scale = 1 / std::sqrt(variance[i] + batch.epsilon), product = sums[batch.channels + i] * scale;
    operands[8].as<float>()[i] = product, operands[9].as<float>()[i] = sums[i];
    tilt[i] *= -product * scale * share, level[i] *= -sums[i] * share;
  }
  const std::vector<float> backward[] = {batch.repeated(tilt), batch.repeated(level)};
  batch.for_rows(
      [&, centres, gains, gate](int64_t, int64_t at, int64_t count, float* first_buffer, float* second_buffer) {
        const float *tilts = backward[0].data(), *levels = backward[1].data();
        const float* g = read_floats(gated ? gated : operands[0], at, count, second_buffer);
        const float* x = read_floats(input, at, count, first_buffer);
        float* results = floats_for(for_input, at, first_buffer);
        WHERRY_INDEPENDENT
        for (int64_t i = 0; i < count; ++i)
          results[i] = (x[i] - centres[i]) * tilts[i] + levels[i] + gate(g[i], x[i], i) * gains[i];
        write_floats(results, for_input, at, count);
      });
}

// Operands: the running mean and variance, the batch's. Settings: channels, momentum, what makes the variance unbiased.
WHERRY_KERNEL(track_statistics) {
  float *running_mean = call.operands[0].as<float>(), *running_variance = call.operands[1].as<float>();
  const float *mean = call.operands[2].as<float>(), *variance = call.operands[3].as<float>();
  const float momentum = reinterpret<double>(call.settings[1]), correction = reinterpret<double>(call.settings[2]);
  for (int64_t i = 0; i < call.settings[0]; ++i) {
    if (!std::isfinite(mean[i] + variance[i])) continue;
    running_mean[i] += momentum * (mean[i] - running_mean[i]);
    running_variance[i] += momentum * (variance[i] * correction - running_variance[i]);
  }
}

}  // namespace wherry
