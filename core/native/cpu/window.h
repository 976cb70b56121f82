// A window that slides over channels-last images, as convolution and pooling share it.
#pragma once

#include "cpu/library.h"

namespace wherry {

// One dimension of it.
struct Slide {
  int64_t input, output, taps, stride, padding, dilation;

  int64_t at(int64_t position, int64_t tap) const { return position * stride - padding + tap * dilation; }

  // The taps that fall inside the input: from the first to one before the second.
  std::pair<int64_t, int64_t> inside(int64_t position) const {
    int64_t first = 0, last = taps;
    while (first < last && at(position, first) < 0) ++first;
    while (first < last && at(position, last - 1) >= input) --last;
    return {first, last};
  }
};

struct Window {
  int64_t images, channels;  // of the input
  Slide down, across;

  int64_t pixels_in() const { return down.input * across.input; }
  int64_t pixels_out() const { return down.output * across.output; }
  int64_t taps() const { return down.taps * across.taps; }

  // For output pixels [first, last), counted over all images, calls visit(pixel, tap, input pixel, count) for each
  // row of the window: `count` taps inside the input, whose pixels are `across.dilation` apart.
  template <class Visit>
  void for_tap_rows(int64_t first, int64_t last, Visit visit) const {
    int64_t image = first / pixels_out(), y = first % pixels_out() / across.output, x = first % across.output;
    const Window window = *this;  // a copy, which `visit` cannot be writing to
    for (int64_t pixel = first; pixel < last; x = 0) {
      const auto [top, bottom] = window.down.inside(y);
      for (; x < window.across.output && pixel < last; ++x, ++pixel) {
        const auto [left, right] = window.across.inside(x);
        int64_t source =
            (image * window.down.input + window.down.at(y, top)) * window.across.input + window.across.at(x, left);
        for (int64_t row = top; row < bottom && left < right;
             ++row, source += window.down.dilation * window.across.input) {
          visit(pixel, row * window.across.taps + left, source, right - left);
        }
      }
      if (++y == window.down.output) y = 0, ++image;
    }
  }

  // The same, one tap at a time: visit(pixel, tap, input pixel).
  template <class Visit>
  void for_taps(int64_t first, int64_t last, Visit visit) const {
    for_tap_rows(first, last, [&](int64_t pixel, int64_t tap, int64_t source, int64_t count) {
      for (int64_t i = 0; i < count; ++i) visit(pixel, tap + i, source + i * across.dilation);
    });
  }
};

}  // namespace wherry
