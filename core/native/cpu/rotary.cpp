// Operands: contiguous input [tokens, heads, size], float32 cos and sin [tokens, size / 2]; output.
// Settings: tokens, heads, size, the sign of the angles.
#include "cpu/convert.h"

namespace wherry {

WHERRY_KERNEL(rotary) {
  const Operand& output = call.operands[3];
  const int64_t size = call.settings[2], half = size / 2, width = call.settings[1] * size;
  const float sign = call.settings[3];
  parallel_ranges(call.settings[0], rows_per_task(width), [&](int64_t first, int64_t last) {
    thread_local Scratch scratch;
    float* buffer = scratch.take(width);
    for (int64_t token = first; token < last; ++token) {
      const float *cos = call.operands[1].as<float>() + token * half,
                  *sin = call.operands[2].as<float>() + token * half;
      const float* values = read_floats(call.operands[0], token * width, width, buffer);
      float* results = floats_for(output, token * width, buffer);
      for (int64_t head = 0; head < width; head += size) {
        WHERRY_INDEPENDENT
        for (int64_t i = 0; i < half; ++i) {
          const float x = values[head + i], y = values[head + half + i], turn = sign * sin[i];
          results[head + i] = x * cos[i] - y * turn, results[head + half + i] = y * cos[i] + x * turn;
        }
      }
      write_floats(results, output, token * width, width);
    }
  });
}

}  // namespace wherry
