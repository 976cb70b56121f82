// Pooling and resizing of channels-last float32 or float64 images, with vectors across the channels.
#include <limits>

#include "cpu/convert.h"
#include "cpu/window.h"

namespace wherry {
namespace {

template <class Body>
void by_floating_type(DType dtype, Body body) {
  dtype == DType::Float32 ? body(float{}) : body(double{});
}

// A sparse matrix for one dimension: output i adds up taps starts[i] to starts[i + 1].
struct Taps {
  struct Tap {
    int64_t source;
    double weight;
  };

  explicit Taps(const int64_t* words)
      : outputs(words[0]), starts(words + 1), taps(reinterpret_cast<const Tap*>(starts + outputs + 1)) {}
  const int64_t* end() const { return reinterpret_cast<const int64_t*>(taps + starts[outputs]); }

  const int64_t outputs;
  const int64_t* const starts;
  const Tap* const taps;
};

}  // namespace

// Outputs: the maxima, and the int32 pixel of its image that each came from.
WHERRY_KERNEL(max_pool) {
  const Window window = settings_of<Window>(call);
  const int64_t channels = window.channels;
  by_floating_type(call.operands[0].dtype(), [&](auto type) {
    using T = decltype(type);
    parallel_ranges(window.images * window.pixels_out(), rows_per_task(2 * channels), [&](int64_t first, int64_t last) {
      T* const all_maxima = call.operands[1].as<T>();
      int32_t* const all_places = call.operands[2].as<int32_t>();
      std::fill(all_maxima + first * channels, all_maxima + last * channels, -std::numeric_limits<T>::infinity());
      std::fill(all_places + first * channels, all_places + last * channels, -1);
      int64_t origin = first / window.pixels_out() * window.pixels_in();
      window.for_taps(first, last, [&](int64_t pixel, int64_t, int64_t source) {
        while (source - origin >= window.pixels_in()) origin += window.pixels_in();
        const T* values = call.operands[0].as<T>() + source * channels;
        T* maxima = all_maxima + pixel * channels;
        int32_t *places = all_places + pixel * channels, place = source - origin;
        WHERRY_INDEPENDENT
        for (int64_t i = 0; i < channels; ++i) {
          const T value = values[i], best = maxima[i];
          const int32_t known = places[i];
          const bool wins = (value > best) | (value != value) | (known < 0);
          maxima[i] = wins ? value : best, places[i] = wins ? place : known;
        }
      });
    });
  });
}

// Operands: the gradient of the maxima, their places; the gradient of the images.
WHERRY_KERNEL(max_pool_backward) {
  const Window window = settings_of<Window>(call);
  const int64_t channels = window.channels, pixels = window.pixels_in(), size = pixels * channels,
                pooled = window.pixels_out() * channels;
  by_floating_type(call.operands[0].dtype(), [&](auto type) {
    using T = decltype(type);
    parallel_ranges(window.images, rows_per_task(size), [&](int64_t first, int64_t last) {
      for (int64_t image = first; image < last; ++image) {
        T* result = call.operands[2].as<T>() + image * size;
        std::fill_n(result, size, 0);
        for (int64_t at = image * pooled; at < (image + 1) * pooled; at += channels) {
          const T* gradient = call.operands[0].as<T>() + at;
          const int32_t* places = call.operands[1].as<int32_t>() + at;
          for (int64_t i = 0; i < channels; ++i) {
            if (places[i] >= 0 && places[i] < pixels) result[places[i] * channels + i] += gradient[i];
          }
        }
      }
    });
  });
}

// Each output pixel is a weighted sum of input pixels, with the weights a product of one for the row and one for the
// column. That covers average pooling, every interpolation, and their gradients. Settings: the two sets of taps.
WHERRY_KERNEL(resample) {
  const Operand &input = call.operands[0], &output = call.operands[1];
  const Taps down(call.settings), across(down.end());
  const int64_t channels = input.size(1), width = input.size(3) * channels;
  by_floating_type(input.dtype(), [&](auto type) {
    using T = decltype(type);
    auto mix = [](const Taps& taps, int64_t index, const T* source, int64_t count, T* __restrict sums) {
      std::fill_n(sums, count, 0);
      for (int64_t tap = taps.starts[index]; tap < taps.starts[index + 1]; ++tap) {
        const T *values = source + taps.taps[tap].source * count, weight = taps.taps[tap].weight;
        for (int64_t i = 0; i < count; ++i) sums[i] += weight * values[i];
      }
    };
    parallel_ranges(input.size(0) * down.outputs, rows_per_task(width + across.outputs * channels),
                    [&](int64_t first, int64_t last) {
                      thread_local Scratch scratch;
                      T* line = scratch.take<T>(width);
                      for (int64_t row = first; row < last; ++row) {
                        mix(down, row % down.outputs, input.as<T>() + row / down.outputs * input.size(2) * width, width,
                            line);
                        for (int64_t x = 0; x < across.outputs; ++x)
                          mix(across, x, line, channels, output.as<T>() + (row * across.outputs + x) * channels);
                      }
                    });
  });
}

}  // namespace wherry
