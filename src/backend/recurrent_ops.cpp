#include "backend/recurrent_ops.h"

#include "base/error.h"
#include "base/types.h"

namespace estafet {

Part state_part(const Convolution& convolution) {
  ESTAFET_CHECK(convolution.taps >= 2 && convolution.taps <= kMaxTaps && convolution.dilation >= 1);
  return {.layer = convolution.layer,
          .name = convolution.name,
          .heads = convolution.heads,
          .cell_bytes = int64_t{sizeof(float)} * convolution.history() * convolution.head_size,
          .encoding = fmt::format("float32/inputs-{}x{}", convolution.history(), convolution.head_size),
          .retention = Retention::kState};
}

Part state_part(const Recurrence& recurrence) {
  const int rows = recurrence.key_size;
  return {.layer = recurrence.layer,
          .name = std::string(kStatePart),
          .heads = recurrence.heads,
          .cell_bytes = int64_t{sizeof(float)} * ceil_div(recurrence.value_size, kStripColumns) * rows * kStripColumns,
          .encoding = fmt::format("float32/state-{}x{}-strips-{}", rows, recurrence.value_size, kStripColumns),
          .retention = Retention::kState};
}

}  // namespace estafet
