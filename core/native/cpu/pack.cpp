#include "cpu/pack.h"

#include "cpu/convert.h"

namespace wherry {
namespace {

constexpr int64_t kChunk = 384;  // elements converted at a time: whole slivers and whole panels
static_assert(kChunk % kTileRows == 0 && kChunk % kTileColumns == 0);

char* bytes(void* pointer) { return static_cast<char*>(pointer); }

// At most kChunk elements in a 16-bit precision.
const uint16_t* narrow(const char* data, DType dtype, int64_t stride, DType precision, int64_t count,
                       uint16_t* buffer) {
  if (dtype == precision && stride == 1) return reinterpret_cast<const uint16_t*>(data);
  converter(dtype, precision)(data, stride, bytes(buffer), 1, count);
  return buffer;
}

// At most kChunk elements, rounded to the precision and held as floats.
void widen(const char* data, DType dtype, int64_t stride, DType precision, int64_t count, float* target) {
  if (precision == DType::Float32) return converter(dtype, precision)(data, stride, bytes(target), 1, count);
  alignas(64) uint16_t buffer[kChunk];
  const uint16_t* rounded = narrow(data, dtype, stride, precision, count, buffer);
  converter(precision, DType::Float32)(reinterpret_cast<const char*>(rounded), 1, bytes(target), 1, count);
}

// The first word of each of at most kChunk lines, of which `depth` elements are left.
const float* first_words(const Factor& factor, Format format, int64_t lines, int64_t depth, float* buffer) {
  if (!format.pairs) {
    if (format.stores(factor.dtype) && factor.line_stride == 1) return reinterpret_cast<const float*>(factor.data);
    widen(factor.data, factor.dtype, factor.line_stride, format.precision, lines, buffer);
    return buffer;
  }
  static constexpr uint16_t zeros[kChunk] = {};
  alignas(64) uint16_t buffers[2][kChunk];
  auto elements = [&](int k) {
    return narrow(factor.from(0, k).data, factor.dtype, factor.line_stride, format.precision, lines, buffers[k]);
  };
  const uint16_t *low = elements(0), *high = depth > 1 ? elements(1) : zeros;
  for (int64_t i = 0; i < lines; ++i) buffer[i] = reinterpret<float>(low[i] | uint32_t{high[i]} << 16);
  return buffer;
}

// For a factor whose lines lie side by side: groups of `width` lines, each as [word][width].
template <int width>
void pack_across(const Factor& factor, Format format, int64_t lines, int64_t depth, float* groups) {
  constexpr int kWords = 8;  // at a time, so that whole cache lines are written
  const int64_t words = format.words(depth), step = format.pairs ? 2 : 1;
  alignas(64) float buffers[kWords][kChunk];
  for (int64_t first = 0; first < lines; first += kChunk) {
    const int64_t count = std::min(kChunk, lines - first), whole = count / width * width;
    const int64_t span = factor.line_stride == 1 ? count * item_size(factor.dtype) : 0;
    for (int64_t word = 0; word < words; word += kWords) {
      const int height = std::min<int64_t>(kWords, words - word);
      const float* sources[kWords];
      for (int i = 0; i < height; ++i) {
        const int64_t k = (word + i) * step;
        sources[i] = first_words(factor.from(first, k), format, count, depth - k, buffers[i]);
        // Each step in depth is on another page, where no hardware prefetcher follows.
        for (int64_t ahead = k + kWords * step; ahead < std::min(depth, k + (kWords + 1) * step); ++ahead) {
          fetch_ahead(factor.from(first, ahead).data, span);
        }
      }
      float* target = groups + first * words + word * width;
      for (int64_t line = 0; line < whole; line += width, target += width * words) {
        for (int i = 0; i < height; ++i) std::memcpy(target + i * width, sources[i] + line, width * sizeof(float));
      }
      for (int i = 0; i < height && whole < count; ++i) {
        std::memset(target + i * width, 0, width * sizeof(float));
        std::memcpy(target + i * width, sources[i] + whole, (count - whole) * sizeof(float));
      }
    }
  }
}

// Four lines of words become four neighbouring columns of a panel.
void transpose_four(const float* const* lines, int64_t words, float* target) {
  int64_t word = 0;
  for (; word + 4 <= words; word += 4) {
    transpose_quads({lines[0] + word, lines[1] + word, lines[2] + word, lines[3] + word}, target + word * kTileColumns,
                    kTileColumns);
  }
  for (; word < words; ++word) {
    for (int i = 0; i < 4; ++i) std::memcpy(target + word * kTileColumns + i, lines[i] + word, sizeof(float));
  }
}

void pack_along(const Factor& factor, Format format, int64_t columns, int64_t depth, float* panels) {
  constexpr int64_t kWords = 512;
  static constexpr float zeros[kWords] = {};
  alignas(64) float buffers[4][kWords];
  const int64_t words = format.words(depth), span = format.pairs ? 2 * kWords : kWords;
  for (int64_t column = 0; column < round_up(columns, kLanes); column += 4) {
    float* target = panels + column / kTileColumns * kTileColumns * words + column % kTileColumns;
    for (int64_t first = 0; first < depth; first += span) {
      const int64_t count = std::min(span, depth - first);
      const float* lines[4];
      for (int i = 0; i < 4; ++i) {
        if (factor.depth_stride == 1 && column + i + 4 < columns)
          fetch_ahead(factor.from(column + i + 4, first).data, count * item_size(factor.dtype));
        lines[i] = column + i < columns ? line_words(factor.from(column + i, first), format, count, buffers[i]) : zeros;
      }
      transpose_four(lines, format.words(count), target + format.words(first) * kTileColumns);
    }
  }
}

bool lies_across(const Factor& factor) { return factor.line_stride == 1 && factor.depth_stride != 1; }

}  // namespace

bool is_packed(const Factor& factor, Format format, int64_t depth) {
  return format.stores(factor.dtype) && factor.depth_stride == 1 &&
         (!format.pairs || (depth % 2 == 0 && factor.line_stride % 2 == 0));
}

const float* line_words(const Factor& factor, Format format, int64_t depth, float* buffer) {
  if (is_packed(factor, format, depth)) return reinterpret_cast<const float*>(factor.data);
  if (format.pairs) {
    converter(factor.dtype, format.precision)(factor.data, factor.depth_stride, bytes(buffer), 1, depth);
    if (depth % 2) std::memset(bytes(buffer) + 2 * depth, 0, 2);
    return buffer;
  }
  for (int64_t first = 0; first < depth; first += kChunk) {
    widen(factor.from(0, first).data, factor.dtype, factor.depth_stride, format.precision,
          std::min(kChunk, depth - first), buffer + first);
  }
  return buffer;
}

void pack_right(const Factor& factor, Format format, int64_t columns, int64_t depth, float* panels) {
  (lies_across(factor) ? pack_across<kTileColumns> : pack_along)(factor, format, columns, depth, panels);
}

void pack_left(const Factor& factor, Format format, int64_t rows, int64_t depth, float* words) {
  if (lies_across(factor)) return pack_across<kTileRows>(factor, format, rows, depth, words);
  const int64_t count = format.words(depth);
  for (int64_t row = 0; row < rows; ++row) {
    float* target = words + row * count;
    const float* line = line_words(factor.from(row, 0), format, depth, target);
    if (line != target) std::memcpy(target, line, count * sizeof(float));
  }
}

Left packed_left(const Factor& factor, const float* words, int64_t depth_words) {
  return lies_across(factor) ? Left{words, 1, kTileRows, kTileRows * depth_words} : Left::plain(words, depth_words, 1);
}

}  // namespace wherry
