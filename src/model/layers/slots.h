#pragma once

namespace estafet {

// The backend's activation buffers, by use. Every layer reuses them.
enum Slot : int {
  kResidualSlot,
  kOutputResidualSlot,
  kQkvSlot,
  kOutputQuerySlot,
  kAttendedSlot,
  kMlpSlot,
};

}  // namespace estafet
