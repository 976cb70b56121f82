// The entry points of the products. Their settings come from wherry/_ops/products.py.
#include "cpu/convert.h"
#include "cpu/gemm.h"
#include "cpu/nest.h"

namespace wherry {
namespace {

struct RightSettings {
  int64_t precision, columns, depth, column_stride, depth_stride;

  Format format() const { return Format::best(static_cast<DType>(precision)); }
  Factor factor(const char* data, DType dtype) const { return {data, dtype, column_stride, depth_stride}; }
};

struct Settings {
  RightSettings right;
  int64_t rows, row_stride, depth_stride;  // of the left factor
  int64_t addend;  // its operand, or -1; with contiguous rows; float32, or else the output itself
  int64_t addend_stride;
  int64_t output;      // its operand; contiguous
  int64_t activation;  // a float32 loop, or 0. The operand after the output, if any, takes the sums before it.
  int64_t batches[1];  // a nest over the left factor, the right one and the output
};

void add_floats(const Operand& source, int64_t first, int64_t count, float* sums) {
  constexpr int64_t kRun = 256;
  float buffer[kRun];
  for (int64_t done = 0; done < count; done += kRun) {
    const int64_t run = std::min(kRun, count - done);
    const float* values = read_floats(source, first + done, run, buffer, 0);
    for (int64_t i = 0; i < run; ++i) sums[done + i] += values[i];
  }
}

}  // namespace

WHERRY_KERNEL(matmul) {
  const Settings& settings = settings_of<Settings>(call);
  const Operand &left = call.operands[0], &right = call.operands[1], &output = call.operands[settings.output];
  const Operand hidden = settings.output + 1 < call.count ? call.operands[settings.output + 1] : Operand{};
  const bool adds_narrow = settings.addend >= 0 && call.operands[settings.addend].dtype() != DType::Float32;
  const float* addend = settings.addend < 0 || adds_narrow ? nullptr : call.operands[settings.addend].as<float>();
  const Loop activation = reinterpret_cast<Loop>(settings.activation);
  const Nest batches(settings.batches);
  const int64_t rows = settings.rows, columns = settings.right.columns;

  auto run = [&](int64_t batch, int threads) {
    const int64_t origin = batches.offset(2, batch) * rows * columns;
    const Operand& first_stop = hidden ? hidden : output;
    Product product{{left.at(batches.offset(0, batch)), left.dtype(), settings.row_stride, settings.depth_stride},
                    settings.right.factor(right.at(batches.offset(1, batch)), right.dtype()),
                    rows,
                    columns,
                    settings.right.depth,
                    settings.right.format(),
                    {floats_for(first_stop, origin, nullptr), columns, addend, settings.addend_stride},
                    reinterpret_cast<const float*>(call.prepared)};
    auto finish = [&](int64_t row, int64_t column, float* sums, int64_t count) {
      const int64_t at = origin + row * columns + column;
      if (adds_narrow) add_floats(output, at, count, sums);
      if (hidden) write_floats(sums, hidden, at, count, 2 * kTileRows * columns);
      float* results = activation ? floats_for(output, at, sums) : sums;
      char* const arrays[] = {reinterpret_cast<char*>(sums), reinterpret_cast<char*>(results)};
      if (activation) activation(arrays, count);
      write_floats(results, output, at, count, 0);
    };
    if (activation || !product.target.values) product.epilogue = std::ref(finish);
    product.stored = {output.at(origin), output.dtype(), columns, 1};
    run_product(product, threads);
  };

  const int threads = wherry_host.threads();
  if (batches.count() < 4 * threads) {
    for (int64_t batch = 0; batch < batches.count(); ++batch) run(batch, threads);
    return;
  }
  const int64_t grain = rows_per_task(rows * columns * std::max<int64_t>(settings.right.depth / 16, 1));
  parallel_ranges(batches.count(), grain, [&](int64_t first, int64_t last) {
    for (int64_t batch = first; batch < last; ++batch) run(batch, 1);
  });
}

WHERRY_KERNEL(pack_weight) {
  const RightSettings& settings = settings_of<RightSettings>(call);
  const Operand& weight = call.operands[0];
  pack_whole_right(settings.factor(weight.data, weight.dtype()), settings.format(), settings.columns, settings.depth,
                   call.operands[1].as<float>());
}

// For the rule that sizes a packed weight: the columns of a panel, and the bf16 in a word.
WHERRY_EXPORT const int64_t wherry_panel_shape[2] = {kTileColumns, kHasPairs ? 2 : 1};

}  // namespace wherry
