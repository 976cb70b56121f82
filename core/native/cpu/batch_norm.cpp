// Batch norm over contiguous [rows, channels]. Everything with one value for each channel is float32.
// Settings: rows, channels, epsilon, whether the statistics are the batch's own, whether ReLU follows.
#include <cmath>
#include <vector>

#include "cpu/convert.h"

namespace wherry {
namespace {

// Some of a gradient, as it is before a ReLU whose result is `rectified`, if there is one.
const float* read_gradient(const Operand& gradient, const Operand& rectified, int64_t at, int64_t count, float* buffer,
                           float* spare) {
  const float* values = read_floats(gradient, at, count, rectified ? spare : buffer);
  if (!rectified) return values;
  const float* results = read_floats(rectified, at, count, buffer);
  WHERRY_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    const float value = values[i];
    buffer[i] = results[i] <= 0 ? 0 : value;
  }
  return buffer;
}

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

  // For each channel the sums of a and of a * (b - centre), where a is itself centred if it is b.
  std::vector<double> moments(const Operand& a, const Operand& b, const std::vector<float>& centres,
                              const Operand& rectified = {}) const {
    const int64_t step = width();
    const std::vector<float> wide = repeated(centres);
    const float* centre = wide.data();
    const float own = &a == &b;
    std::vector<float> partial(divide_up(rows * channels, slab()) * 2 * step);
    for_rows([&](int64_t slab, int64_t at, int64_t count, float* first_buffer, float* second_buffer) {
      const float* x = read_gradient(a, rectified, at, count, first_buffer, second_buffer);
      const float* y = own ? x : read_floats(b, at, count, second_buffer);
      float *sums = partial.data() + 2 * slab * step, *products = sums + step;
      const float centring = own;
      WHERRY_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) {
        const float value = x[i] - centring * centre[i];
        sums[i] += value, products[i] += value * (y[i] - centre[i]);
      }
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
    const std::vector<double> sums = batch.moments(input, input, mean);
    for (int64_t i = 0; i < batch.channels; ++i) {
      const double error = sums[i] / batch.rows;
      mean[i] += error, variance[i] = std::max(sums[batch.channels + i] / batch.rows - error * error, 0.0);
    }
  }
  std::copy(mean.begin(), mean.end(), operands[7].as<float>());
  std::copy(variance.begin(), variance.end(), operands[8].as<float>());
  std::vector<float> slope = batch.values_of(operands[1], 1);
  for (int64_t i = 0; i < batch.channels; ++i) slope[i] /= std::sqrt(variance[i] + batch.epsilon);
  const std::vector<float> wide[] = {batch.repeated(mean), batch.repeated(slope),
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
      for (int64_t i = 0; i < count; ++i) results[i] = rectify((x[i] - centre[i]) * gain[i] + shift[i] + skipped[i]);
    } else {
      WHERRY_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) results[i] = rectify((x[i] - centre[i]) * gain[i] + shift[i]);
    }
    write_floats(results, output, at, count);
  });
}

// Operands: gradient, input, weight, mean, variance, the result if ReLU followed, bias; the gradients of input,
// weight, bias and, if it is wanted, the residual.
WHERRY_KERNEL(batch_norm_backward) {
  const Batch& batch = settings_of<Batch>(call);
  const Operand* operands = call.operands;
  std::vector<float> mean = batch.values_of(operands[3]), gain = batch.values_of(operands[2], 1), slope = gain,
                     shift = gain;
  const std::vector<double> sums = batch.moments(operands[0], operands[1], mean, operands[5]);
  const double share = batch.training ? 1.0 / batch.rows : 0;
  for (int64_t i = 0; i < batch.channels; ++i) {
    const double scale = 1 / std::sqrt(operands[4].as<float>()[i] + batch.epsilon),
                 product = sums[batch.channels + i] * scale;
    operands[8].as<float>()[i] = product, operands[9].as<float>()[i] = sums[i];
    gain[i] *= scale;
    slope[i] = -gain[i] * product * scale * share, shift[i] = -gain[i] * sums[i] * share;
  }
  const std::vector<float> wide[] = {batch.repeated(mean), batch.repeated(slope), batch.repeated(shift),
                                     batch.repeated(gain)};
  const Operand &for_input = operands[7], &for_residual = operands[10];
  batch.for_rows([&](int64_t, int64_t at, int64_t count, float* first_buffer, float* second_buffer) {
    const float *centres = wide[0].data(), *slopes = wide[1].data(), *shifts = wide[2].data(), *gains = wide[3].data();
    float* masked = for_residual ? floats_for(for_residual, at, second_buffer) : second_buffer;
    const float* g = read_gradient(operands[0], operands[5], at, count, masked, first_buffer);
    if (for_residual) write_floats(g, for_residual, at, count);
    const float* x = read_floats(operands[1], at, count, first_buffer);
    float* results = floats_for(for_input, at, first_buffer);
    WHERRY_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) results[i] = (x[i] - centres[i]) * slopes[i] + shifts[i] + g[i] * gains[i];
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
