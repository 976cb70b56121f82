// Convolution with one filter for each channel, in float32, with vectors across the channels.
// The operands are those of convolution.cpp, but weights lie as [rows, columns, channels].
#include "cpu/convert.h"
#include "cpu/window.h"

namespace wherry {
namespace {

void add_products(float* __restrict sums, const float* a, const float* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += a[i] * b[i];
}

}  // namespace

WHERRY_KERNEL(depthwise) {
  const Window window = settings_of<Window>(call);
  const int64_t channels = window.channels;
  const float *image = call.operands[0].as<float>(), *weight = call.operands[1].as<float>();
  const Operand &bias = call.operands[2], &output = call.operands[3];
  parallel_ranges(window.images * window.pixels_out(), rows_per_task(4 * channels), [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    float* sums = floats_for(output, first * channels, scratch.take((last - first) * channels));
    for (int64_t at = 0; at < (last - first) * channels; at += channels) {
      bias ? std::copy_n(bias.as<float>(), channels, sums + at) : std::fill_n(sums + at, channels, 0.0f);
    }
    window.for_taps(first, last, [&](int64_t pixel, int64_t tap, int64_t source) {
      add_products(sums + (pixel - first) * channels, image + source * channels, weight + tap * channels, channels);
    });
    write_floats(sums, output, first * channels, (last - first) * channels);
  });
}

WHERRY_KERNEL(depthwise_image) {
  const Window window = settings_of<Window>(call);
  const int64_t channels = window.channels, size = window.pixels_in() * channels;
  const float *gradient = call.operands[0].as<float>(), *weight = call.operands[1].as<float>();
  float* result = call.operands[2].as<float>();
  parallel_ranges(window.images, rows_per_task(size), [&](int64_t first, int64_t last) {
    std::fill(result + first * size, result + last * size, 0.0f);
    window.for_taps(
        first * window.pixels_out(), last * window.pixels_out(), [&](int64_t pixel, int64_t tap, int64_t source) {
          add_products(result + source * channels, gradient + pixel * channels, weight + tap * channels, channels);
        });
  });
}

WHERRY_KERNEL(depthwise_weight) {
  const Window window = settings_of<Window>(call);
  const int64_t channels = window.channels, slabs = call.operands[2].size(0),
                pixels = window.images * window.pixels_out();
  const float *image = call.operands[0].as<float>(), *gradient = call.operands[1].as<float>();
  parallel(slabs, [&](int64_t slab) {
    float* sums = call.operands[2].as<float>() + slab * window.taps() * channels;
    std::fill_n(sums, window.taps() * channels, 0.0f);
    window.for_taps(
        pixels * slab / slabs, pixels * (slab + 1) / slabs, [&](int64_t pixel, int64_t tap, int64_t source) {
          add_products(sums + tap * channels, gradient + pixel * channels, image + source * channels, channels);
        });
  });
}

}  // namespace wherry
