// Pooling and resizing of channels-last images. A thread takes `width` channels of one pixel that it writes.
#pragma once

#include "elements.cuh"

namespace wherry {

// As in native/cpu/window.h.
struct Slide {
  Index input, output, taps, stride, padding, dilation;
};

struct Window {
  Index images, channels;
  Slide down, across;
};

struct Pixel {
  Index image;
  int y, x, channel;
};

template <int width>
inline Pixel own_pixel(int rows, int columns, int channels) {
  const int packs = (channels + width - 1) / width;
  const Index pixel = thread_number() / packs, row = pixel / columns;
  return {row / rows, int(row % rows), int(pixel - row * columns), int(thread_number() - pixel * packs) * width};
}

template <class T, class C, int width>
__global__ void max_pool(Window window, const T* in, T* maxima, int32_t* places) {
  const Slide down = window.down, across = window.across;
  const Pixel own = own_pixel<width>(down.output, across.output, window.channels);
  if (own.image >= window.images) return;
  const Index count = window.channels - own.channel;
  in += own.image * down.input * across.input * window.channels + own.channel;
  Pack<C, width> best;
  Pack<int32_t, width> where;
  WHERRY_EACH(i, width) best[i] = -infinity<C>(), where[i] = -1;
  for (int row = 0; row < down.taps; ++row) {
    for (int column = 0; column < across.taps; ++column) {
      const int y = own.y * int(down.stride) - int(down.padding) + row * int(down.dilation);
      const int x = own.x * int(across.stride) - int(across.padding) + column * int(across.dilation);
      if (y < 0 || y >= down.input || x < 0 || x >= across.input) continue;
      const int place = y * int(across.input) + x;
      const auto values = read<C, width>(in, place * window.channels, count);
      WHERRY_EACH(i, width) {
        if (values[i] > best[i] || values[i] != values[i] || where[i] < 0) best[i] = values[i], where[i] = place;
      }
    }
  }
  const Index at = ((own.image * down.output + own.y) * across.output + own.x) * window.channels + own.channel;
  write(best, maxima, at, count), write(where, places, at, count);
}

// Each pixel of the image looks through the windows that can cover it.
template <class T, class C, int width>
__global__ void max_pool_backward(Window window, const T* grad, const int32_t* places, T* out) {
  const Slide down = window.down, across = window.across;
  const Pixel own = own_pixel<width>(down.input, across.input, window.channels);
  if (own.image >= window.images) return;
  auto first = [](const Slide& slide, int at) {
    const int before = at + int(slide.padding) - int(slide.taps - 1) * int(slide.dilation);
    return before <= 0 ? 0 : (before - 1) / int(slide.stride) + 1;
  };
  auto last = [](const Slide& slide, int at) {
    return least<int>(slide.output - 1, (at + int(slide.padding)) / int(slide.stride));
  };
  const Index count = window.channels - own.channel;
  const int place = own.y * int(across.input) + own.x, left = first(across, own.x), right = last(across, own.x);
  Pack<C, width> sums{};
  for (int y = first(down, own.y), bottom = last(down, own.y); y <= bottom; ++y) {
    for (int x = left; x <= right; ++x) {
      const Index at = ((own.image * down.output + y) * across.output + x) * window.channels + own.channel;
      const auto where = fetch<width>(places, at, count);
      const auto values = read<C, width>(grad, at, count);
      WHERRY_EACH(i, width) if (where[i] == place) sums[i] += values[i];
    }
  }
  write(sums, out, (own.image * down.input * across.input + place) * window.channels + own.channel, count);
}

// A sparse matrix for one dimension, as in native/cpu/pooling.cpp: output i adds up taps starts[i] to starts[i + 1].
struct Taps {
  struct Tap {
    Index source;
    double weight;
  };

  Index inputs, outputs;
  const Index* starts;

  Tap operator[](Index tap) const { return reinterpret_cast<const Tap*>(starts + outputs + 1)[tap]; }
};

template <class T, class C, int width>
__global__ void resample(Taps down, Taps across, Index images, Index channels, const T* in, T* out) {
  const Pixel own = own_pixel<width>(down.outputs, across.outputs, channels);
  if (own.image >= images) return;
  const Index count = channels - own.channel;
  Pack<C, width> sums{};
  for (Index row = down.starts[own.y]; row < down.starts[own.y + 1]; ++row) {
#pragma unroll 4
    for (Index column = across.starts[own.x]; column < across.starts[own.x + 1]; ++column) {
      const Index pixel = (own.image * down.inputs + down[row].source) * across.inputs + across[column].source;
      const auto values = read<C, width>(in, pixel * channels + own.channel, count);
      const C weight = down[row].weight * across[column].weight;
      WHERRY_EACH(i, width) sums[i] += weight * values[i];
    }
  }
  write(sums, out, ((own.image * down.outputs + own.y) * across.outputs + own.x) * channels + own.channel, count);
}

}  // namespace wherry
