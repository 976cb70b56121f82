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
  int64_t slab;        // if columns are reduced, the rows of a piece; otherwise 0
  int64_t width;
  struct {
    int64_t stride;  // along a row, in bytes
    int64_t fold;  // for an output of which each piece gives a part, the Fold, or for columns the Loop, that joins them
  } operands[1];   // and after them a nest over the rows, in bytes
};

// A piece is a row, a part of a long row, or a slab of rows.
class Pieces {
 public:
  explicit Pieces(const Call& call)
      : call_(call),
        settings_(settings_of<Settings>(call)),
        operands_(settings_.operands),
        nest_(&operands_[call.count].stride),
        rows_(nest_.inner_size()),
        cuts_(settings_.whole_rows || settings_.width <= settings_.grain ? 1
                                                                         : divide_up(settings_.width, settings_.grain)),
        slabs_(settings_.slab ? divide_up(rows_, settings_.slab) : 0),
        count_(slabs_ ? nest_.count() / rows_ * slabs_ : nest_.count() * cuts_) {
    int64_t bytes = 0;
    for (int i = 0; i < call.count; ++i) {
      strides_[i] = !operands_[i].fold ? nest_.inner_stride(i) : slabs_ ? 0 : part_size(i);
      starts_[i] = std::exchange(bytes, bytes + (operands_[i].fold ? round_up(count_ * part_size(i), 64) : 0));
    }
    if (!bytes || count_ == 1) return;
    thread_local Scratch memory;
    parts_ = memory.take<char>(bytes);
  }

  void run() const {
    if (count_ == 1) return run(0, 1);
    const int64_t grain = slabs_ ? 1 : std::max<int64_t>(1, settings_.grain / settings_.width);
    parallel_ranges(count_, grain, [&](int64_t first, int64_t last) { run(first, last); });
    for (int i = 0; parts_ && i < call_.count; ++i) {
      if (operands_[i].fold) join(i);
    }
  }

 private:
  int64_t part_size(int i) const { return call_.operands[i].numel() * item_size(call_.operands[i].dtype()); }
  char* part(int i, int64_t piece) const { return parts_ + starts_[i] + piece * part_size(i); }

  void run(int64_t first, int64_t last) const {
    thread_local Scratch memory;
    char *data[kMostOperands],
        *scratch = settings_.scratch ? memory.take<char>(settings_.scratch * settings_.width) : nullptr;
    for (int64_t piece = first; piece < last;) {
      int64_t row = piece, rows = 1, column = 0, width = settings_.width;
      if (slabs_) {
        const int64_t start = piece % slabs_ * settings_.slab;
        row = piece / slabs_ * rows_ + start, rows = std::min(settings_.slab, rows_ - start);
      } else if (cuts_ > 1) {
        row = piece / cuts_, column = piece % cuts_ * settings_.grain,
        width = std::min(settings_.grain, width - column);
      } else {
        rows = std::min(last - piece, nest_.rank > 1 ? rows_ - row % rows_ : rows_);
      }
      for (int i = 0; i < call_.count; ++i) {
        const bool is_part = parts_ && operands_[i].fold;
        data[i] =
            is_part ? part(i, piece) : call_.operands[i].data + nest_.offset(i, row) + column * operands_[i].stride;
      }
      reinterpret_cast<Region>(settings_.region)(data, strides_, rows, width, scratch);
      piece += slabs_ ? 1 : rows;
    }
  }

  void join(int i) const {
    char* const total = call_.operands[i].data;
    if (!slabs_) return reinterpret_cast<Fold>(operands_[i].fold)(part(i, 0), count_, total);
    for (int64_t apart = 1; apart < count_; apart *= 2) {  // in pairs, which keeps rounding errors small
      for (int64_t piece = 0; piece + apart < count_; piece += 2 * apart) {
        char* const arrays[] = {part(i, piece), part(i, piece + apart), 2 * apart < count_ ? part(i, piece) : total};
        reinterpret_cast<Loop>(operands_[i].fold)(arrays, settings_.width);
      }
    }
  }

  const Call& call_;
  const Settings& settings_;
  const decltype(&settings_.operands[0]) operands_;
  const Nest nest_;
  const int64_t rows_, cuts_, slabs_, count_;
  int64_t strides_[kMostOperands], starts_[kMostOperands];
  char* parts_ = nullptr;
};

}  // namespace

WHERRY_KERNEL(fused) { Pieces(call).run(); }

}  // namespace wherry
