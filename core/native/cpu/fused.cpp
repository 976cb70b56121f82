// Runs the machine code of a fused region over its rows, on the threads. See wherry/compiler/loops.py.
#include "cpu/nest.h"

namespace wherry {
namespace {

constexpr int kMostOperands = 192;

using Region = void (*)(char* const* data, const int64_t* row_strides, int64_t rows, int64_t width, char* scratch);

struct Settings {
  int64_t region;
  int64_t scratch;     // bytes for each element of a row
  int64_t grain;       // elements that are worth a task
  int64_t whole_rows;  // whether a row must be done in one piece
  int64_t width;
  struct {
    int64_t stride;  // along a row, in bytes
    int64_t fold;    // for an output that reduces everything, what combines the results of the pieces
  } operands[1];     // and after them a nest over the rows, in bytes
};

}  // namespace

WHERRY_KERNEL(fused) {
  const Settings& settings = settings_of<Settings>(call);
  const auto* const operands = settings.operands;
  const Nest nest(&operands[call.count].stride);
  const int64_t width = settings.width, grain = settings.grain;
  const int64_t cuts = settings.whole_rows || width <= grain ? 1 : divide_up(width, grain);
  const int64_t pieces = nest.count() * cuts, rows = nest.inner_size();

  char* partials = nullptr;
  int64_t folded = 0, strides[kMostOperands];
  for (int i = 0; i < call.count; ++i) {
    folded += operands[i].fold != 0;
    strides[i] = operands[i].fold ? item_size(call.operands[i].dtype()) : nest.inner_stride(i);
  }
  if (folded && pieces > 1) {
    thread_local Scratch results;
    partials = results.take<char>(folded * pieces * sizeof(double));
  }

  auto run = [&](int64_t first, int64_t last) {
    thread_local Scratch memory;
    char *data[kMostOperands], *scratch = settings.scratch ? memory.take<char>(settings.scratch * width) : nullptr;
    for (int64_t piece = first, count; piece < last; piece += count) {
      const int64_t row = cuts > 1 ? piece / cuts : piece, column = (piece - row * cuts) * grain;
      count = cuts > 1 ? 1 : std::min(last - piece, nest.rank > 1 ? rows - row % rows : rows);
      for (int64_t i = 0, fold = 0; i < call.count; ++i) {
        data[i] = partials && operands[i].fold
                      ? partials + fold++ * pieces * sizeof(double) + piece * strides[i]
                      : call.operands[i].data + nest.offset(i, row) + column * operands[i].stride;
      }
      reinterpret_cast<Region>(settings.region)(data, strides, count,
                                                cuts > 1 ? std::min(grain, width - column) : width, scratch);
    }
  };
  pieces == 1 ? run(0, 1) : parallel_ranges(pieces, std::max<int64_t>(1, grain / width), run);

  for (int64_t i = 0, fold = 0; partials && i < call.count; ++i) {
    if (!operands[i].fold) continue;
    reinterpret_cast<Fold>(operands[i].fold)(partials + fold++ * pieces * sizeof(double), pieces,
                                             call.operands[i].data);
  }
}

}  // namespace wherry
