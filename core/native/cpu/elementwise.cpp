// Runs an inner loop over broadcast operands. The loop sees only contiguous arrays of one type: strides,
// broadcasting and other dtypes are dealt with here, through small buffers.
#include "cpu/convert.h"
#include "cpu/nest.h"

namespace wherry {
namespace {

constexpr int kMaxOperands = 8;
constexpr int64_t kBufferBytes = 4096;
constexpr int64_t kLongRow = 96;  // shorter rows are gathered several to a buffer

class Walk {
 public:
  Walk(const Operand* operands, int count, Loop loop, DType compute, DType result, Nest nest)
      : operands_(operands), output_(count - 1), loop_(loop), compute_(compute), result_(result), nest_(nest) {}

  void run(int64_t first, int64_t last) const {
    alignas(64) char buffers[kMaxOperands][kBufferBytes];
    char* arrays[kMaxOperands];
    const int64_t inner = nest_.inner_size();
    int64_t capacity = std::min(kBufferBytes / item_size(compute_), last - first);
    bool constant[kMaxOperands], flat[kMaxOperands], in_rows[kMaxOperands], buffered = false;
    for (int i = 0; i <= output_; ++i) {
      const bool native = operands_[i].dtype() == (i == output_ ? result_ : compute_);
      constant[i] = i != output_ && operands_[i].numel() == 1;
      flat[i] = native && nest_.is_flat(i);
      in_rows[i] = native && nest_.inner_stride(i) == 1 && inner >= kLongRow;
      buffered |= !flat[i] && !in_rows[i];
      arrays[i] = buffers[i];
      if (constant[i]) converter(operands_[i].dtype(), compute_)(operands_[i].data, 0, buffers[i], 1, capacity);
      if (i != output_ && !constant[i] && nest_.rank == 2 && nest_.strides(i)[0] == 0 && inner < kLongRow &&
          inner < capacity) {
        // One short row for all, such as an image's mean: runs of whole rows can share its buffer.
        constant[i] = true;
        gather(i, first, capacity = capacity / inner * inner, buffers[i]);
      }
    }
    for (int64_t at = first, count; at < last; at += count) {
      count = buffered ? std::min(capacity, last - at) : last - at;
      if (nest_.rank > 1 && inner >= kLongRow) count = std::min(count, inner - at % inner);
      for (int i = 0; i <= output_; ++i) {
        if (constant[i]) continue;
        if (flat[i] || in_rows[i]) {
          arrays[i] = operands_[i].at(flat[i] ? at : nest_.offset(i, at));
        } else if (i != output_) {
          gather(i, at, count, buffers[i]);
        }
      }
      loop_(arrays, count);
      if (arrays[output_] == buffers[output_]) scatter(at, count, buffers[output_]);
    }
  }

 private:
  void gather(int operand, int64_t first, int64_t count, char* buffer) const {
    const Operand& source = operands_[operand];
    if (compute_ == DType::Float32 && nest_.is_flat(operand))
      return void(read_floats(source, first, count, reinterpret_cast<float*>(buffer)));
    const Convert convert = converter(source.dtype(), compute_);
    const int64_t stride = nest_.inner_stride(operand), size = item_size(compute_);
    nest_.runs(operand, first, count, [&](int64_t offset, int64_t done, int64_t run) {
      convert(source.at(offset), stride, buffer + done * size, 1, run);
    });
  }

  void scatter(int64_t first, int64_t count, const char* buffer) const {
    const Operand& target = operands_[output_];
    if (result_ == DType::Float32 && nest_.is_flat(output_))
      return write_floats(reinterpret_cast<const float*>(buffer), target, first, count);
    const Convert convert = converter(result_, target.dtype());
    const int64_t stride = nest_.inner_stride(output_), size = item_size(result_);
    nest_.runs(output_, first, count, [&](int64_t offset, int64_t done, int64_t run) {
      convert(buffer + done * size, 1, target.at(offset), stride, run);
    });
  }

  const Operand* const operands_;
  const int output_;
  const Loop loop_;
  const DType compute_, result_;
  const Nest nest_;
};

}  // namespace

// Settings: the loop, the dtype of its inputs and of its result, the nest.
WHERRY_KERNEL(elementwise) {
  const Nest nest(call.settings + 3);
  const Walk walk(call.operands, call.count, reinterpret_cast<Loop>(call.settings[0]),
                  static_cast<DType>(call.settings[1]), static_cast<DType>(call.settings[2]), nest);
  parallel_ranges(nest.count(), kGrain, [&](int64_t first, int64_t last) { walk.run(first, last); });
}

}  // namespace wherry
