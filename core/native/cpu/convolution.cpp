// Convolution and its two gradients on channels-last images, as products with bands of patches that fit the cache.
// Weights lie as [outputs, rows, columns, channels of a group].
#include "cpu/convert.h"
#include "cpu/gemm.h"
#include "cpu/window.h"

namespace wherry {
namespace {

// Runs are mostly too short to repay a call of memcpy. The last piece overlaps the one before it.
template <int piece = 32>
void copy_run(char* target, const char* source, int64_t bytes) {
  if constexpr (piece > 2) {
    if (bytes < piece) return copy_run<piece / 2>(target, source, bytes);
  }
  for (int64_t at = 0; at < bytes; at += piece) {
    const int64_t start = std::min(at, bytes - piece);
    std::memcpy(target + start, source + start, piece);
  }
}

using Panels = std::pair<const float*, int64_t>;  // every group's packed weights, and the size of one's

struct Convolution {
  Window window;
  int64_t outputs, groups, precision;

  Format format() const { return Format::best(static_cast<DType>(precision)); }
  int64_t pixels() const { return window.images * window.pixels_out(); }
  int64_t group_channels() const { return window.channels / groups; }
  int64_t group_outputs() const { return outputs / groups; }
  int64_t depth() const { return window.taps() * group_channels(); }

  // The image is its own patches.
  bool is_pointwise() const {
    auto plain = [](const Slide& slide) { return slide.taps == 1 && slide.stride == 1 && slide.padding == 0; };
    return plain(window.down) && plain(window.across);
  }

  // Pixels in a band: enough to repay the reading of the weights, few enough for the cache.
  int64_t band() const { return kTileRows * std::clamp<int64_t>((32 << 10) / kTileRows / depth(), 16, 64); }

  // Calls visit(element of the patches, element of the image, count) for each contiguous run of a group's patches.
  template <class Visit>
  void for_runs(int64_t group, int64_t first, int64_t last, Visit visit) const {
    const int64_t width = group_channels(), size = depth(), channels = window.channels;
    if (groups == 1 && window.across.dilation == 1) {
      window.for_tap_rows(first, last, [&](int64_t pixel, int64_t tap, int64_t source, int64_t count) {
        visit((pixel - first) * size + tap * width, source * channels, count * width);
      });
    } else {
      window.for_taps(first, last, [&](int64_t pixel, int64_t tap, int64_t source) {
        visit((pixel - first) * size + tap * width, source * channels + group * width, width);
      });
    }
  }

  // The patches of some pixels, as the rows of a left factor.
  Factor patches(const Operand& image, int64_t group, int64_t first, int64_t last, Scratch& scratch) const {
    if (is_pointwise()) return {image.at(first * window.channels + group * depth()), image.dtype(), window.channels, 1};
    const int64_t size = item_size(image.dtype()), bytes = (last - first) * depth() * size;
    char* memory = scratch.take<char>(bytes);
    parallel_ranges(last - first, band(), [&](int64_t from, int64_t to) {
      char* part = memory + from * depth() * size;
      int64_t filled = 0;  // runs come in order, so the gaps between them are the padding
      for_runs(group, first + from, first + to, [&](int64_t at, int64_t source, int64_t count) {
        if (at > filled) std::memset(part + filled * size, 0, (at - filled) * size);
        copy_run(part + at * size, image.data + source * size, count * size);
        filled = at + count;
      });
      std::memset(part + filled * size, 0, ((to - from) * depth() - filled) * size);
    });
    return {memory, image.dtype(), depth(), 1};
  }

  // The groups' factors, which follow each other in memory.
  Panels pack(Factor factor, int64_t columns, int64_t summed, float* panels = nullptr) const {
    thread_local Scratch scratch;
    const int64_t size = packed_right_size(format(), columns, summed);
    if (!panels) panels = scratch.take(groups * size);
    for (int64_t group = 0; group < groups; ++group, factor.data += columns * summed * item_size(factor.dtype)) {
      pack_whole_right(factor, format(), columns, summed, panels + group * size);
    }
    return {panels, size};
  }

  // With the outputs as columns, or with `transposed` as the depth.
  Panels pack(const Operand& weight, bool transposed, float* panels = nullptr) const {
    return transposed ? pack({weight.data, weight.dtype(), 1, depth()}, depth(), group_outputs(), panels)
                      : pack({weight.data, weight.dtype(), depth(), 1}, group_outputs(), depth(), panels);
  }
};

void convolve(const Convolution& shape, const Operand& image, Panels packed, const float* bias, const Operand& output) {
  const int64_t band = shape.band(), columns = shape.group_outputs();
  for_pieces(divide_up(shape.pixels(), band), [&](int64_t piece, int threads) {
    thread_local Scratch scratch;
    const int64_t first = piece * band, last = std::min(first + band, shape.pixels());
    for (int64_t group = 0; group < shape.groups; ++group) {
      const int64_t origin = first * shape.outputs + group * columns;
      const Target target{floats_for(output, origin, nullptr), shape.outputs, bias ? bias + group * columns : nullptr};
      Product product{shape.patches(image, group, first, last, scratch),
                      {},
                      last - first,
                      columns,
                      shape.depth(),
                      shape.format(),
                      target,
                      packed.first + group * packed.second};
      auto store = [&](int64_t row, int64_t column, float* sums, int64_t count) {
        write_floats(sums, output, origin + row * shape.outputs + column, count, 0);
      };
      if (!target.values) product.epilogue = std::ref(store);
      product.stored = {output.at(origin), output.dtype(), shape.outputs, 1};
      run_product(product, threads);
    }
  });
}

// Without a stride, the image's gradient is a convolution of the output's with the weight turned round.
void convolve_back(const Convolution& shape, const Operand& gradient, const Operand& weight, const Operand& result) {
  auto back = [](Slide s) {
    return Slide{s.output, s.input, s.taps, 1, s.dilation * (s.taps - 1) - s.padding, s.dilation};
  };
  const Window& window = shape.window;
  const Convolution turned{{window.images, shape.outputs, back(window.down), back(window.across)},
                           window.channels,
                           shape.groups,
                           shape.precision};
  const int64_t taps = window.taps(), channels = shape.group_channels(), outputs = shape.group_outputs();
  if (taps == 1) return convolve(turned, gradient, shape.pack(weight, true), nullptr, result);
  thread_local Scratch scratch;
  const DType dtype = shape.format().precision;
  const Convert convert = converter(weight.dtype(), dtype);
  char* const lines = scratch.take<char>(weight.numel() * item_size(dtype));  // [groups, taps, outputs, channels]
  parallel_ranges(shape.outputs * taps, rows_per_task(channels), [&](int64_t line, int64_t last) {
    for (; line < last; ++line) {
      const int64_t output = line / taps, tap = taps - 1 - line % taps;
      const int64_t to = (output / outputs * taps + tap) * outputs + output % outputs;
      convert(weight.at(line * channels), 1, lines + to * channels * item_size(dtype), 1, channels);
    }
  });
  convolve(turned, gradient, turned.pack({lines, dtype, 1, channels}, channels, turned.depth()), nullptr, result);
}

// With a stride, each pixel's gradient is spread over its patch. A piece owns whole images.
void spread_back(const Convolution& shape, const Operand& gradient, const Operand& weight, const Operand& result) {
  const Window& window = shape.window;
  const Panels packed = shape.pack(weight, true);
  const int64_t images = divide_up(shape.band(), window.pixels_out()), depth = shape.depth();
  const int64_t image_size = window.pixels_in() * window.channels;
  for_pieces(divide_up(window.images, images), [&](int64_t piece, int threads) {
    thread_local Scratch scratch, totals;
    const int64_t count = std::min(images, window.images - piece * images), pixels = count * window.pixels_out();
    const int64_t start = piece * images * window.pixels_out(), origin = piece * images * image_size;
    const int64_t band = round_up(divide_up(pixels, std::max<int64_t>(pixels / shape.band(), 1)), kTileRows);
    float* sums = floats_for(result, origin, nullptr);
    if (!sums) sums = totals.take(count * image_size);
    std::fill_n(sums, count * image_size, 0.0f);
    for (int64_t first = start; first < start + pixels; first += band) {
      const int64_t last = std::min(first + band, start + pixels);
      for (int64_t group = 0; group < shape.groups; ++group) {
        const Factor left{gradient.at(first * shape.outputs + group * shape.group_outputs()), gradient.dtype(),
                          shape.outputs, 1};
        float* const patches = scratch.take((last - first) * depth);
        run_product({left,
                     {},
                     last - first,
                     depth,
                     shape.group_outputs(),
                     shape.format(),
                     {patches, depth},
                     packed.first + group * packed.second},
                    threads);
        shape.for_runs(group, first, last, [&](int64_t at, int64_t to, int64_t run) {
          WHERRY_INDEPENDENT
          for (int64_t i = 0; i < run; ++i) sums[to - origin + i] += patches[at + i];
        });
      }
    }
    write_floats(sums, result, origin, count * image_size);
  });
}

}  // namespace

WHERRY_KERNEL(convolution_pack) {
  settings_of<Convolution>(call).pack(call.operands[0], false, call.operands[1].as<float>());
}

// Operands: image, weight, float32 bias; output.
WHERRY_KERNEL(convolution) {
  const Convolution& shape = settings_of<Convolution>(call);
  const Panels packed = call.prepared ? Panels(reinterpret_cast<const float*>(call.prepared),
                                               packed_right_size(shape.format(), shape.group_outputs(), shape.depth()))
                                      : shape.pack(call.operands[1], false);
  convolve(shape, call.operands[0], packed, call.operands[2].as<float>(), call.operands[3]);
}

// Operands: the output's gradient, weight; the image's gradient.
WHERRY_KERNEL(convolution_image) {
  const Convolution& shape = settings_of<Convolution>(call);
  // A few channels would not fill the vectors.
  const bool turns = shape.window.down.stride == 1 && shape.window.across.stride == 1 &&
                     (shape.group_channels() >= kLanes || shape.is_pointwise());
  (turns ? convolve_back : spread_back)(shape, call.operands[0], call.operands[1], call.operands[2]);
}

// Operands: image, the output's gradient; slabs of float32 partial sums, which each lie as the weight does.
WHERRY_KERNEL(convolution_weight) {
  const Convolution& shape = settings_of<Convolution>(call);
  const Operand &gradient = call.operands[1], &result = call.operands[2];
  const int64_t slabs = result.size(0), rows = shape.group_outputs(), columns = shape.depth();
  // A band should stay in the cache, but sums that do not fit there must be worth their reading.
  const int64_t most = rows * columns <= 1 << 16 ? 256 : slabs > 1 ? 512 : 1024;
  for_pieces(slabs, [&](int64_t slab, int threads) {
    thread_local Scratch scratch;
    const int64_t start = shape.pixels() * slab / slabs, end = shape.pixels() * (slab + 1) / slabs;
    const int64_t band = divide_up(end - start, std::max<int64_t>(divide_up(end - start, most), 1));
    for (int64_t group = 0; group < shape.groups; ++group) {
      float* const sums = result.as<float>() + (slab * shape.groups + group) * rows * columns;
      if (start == end) std::fill_n(sums, rows * columns, 0.0f);
      for (int64_t first = start; first < end; first += band) {
        const int64_t last = std::min(first + band, end);
        Factor patches = shape.patches(call.operands[0], group, first, last, scratch);
        std::swap(patches.line_stride, patches.depth_stride);
        const Factor left{gradient.at(first * shape.outputs + group * rows), gradient.dtype(), 1, shape.outputs};
        const Target target{sums, columns, first > start ? sums : nullptr, columns};
        Product product{left, patches, rows, columns, last - first, shape.format(), target};
        product.left_is_cached = shape.outputs < 128;  // with more, its lines compete for a few sets
        run_product(product, threads);
      }
    }
  });
}

}  // namespace wherry
