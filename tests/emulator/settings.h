#pragma once

#include <cstdint>
#include <string>

#include "emulator/block.h"

namespace estafet::emulator {

// A mistake that the emulator makes on purpose, so that a test can show that it would be noticed.
enum class Planted : uint8_t {
  kNone,
  kMissingBarrier,   // the product's and attention's barriers only hold a warp
  kMissingWait,      // each wait for copies leaves one group too many pending
  kLibraryRounding,  // the library's product sums in another order
  kNcclBytes,        // NCCL flips a bit of each message
};

// Each comes from the variable ESTAFET_EMULATOR_ plus its name in capitals. Unit tests change them directly.
struct Settings {
  int gpus = 2;  // CUDA_VISIBLE_DEVICES narrows them. Below 0 there is no driver.
  int architecture = 80;
  int multiprocessors = 4;
  int64_t memory_mib = 2048;
  bool nccl = true;                  // whether it is installed
  Order order = Order::kForward;     // forward, backward or shuffled
  Planted planted = Planted::kNone;  // none, barrier, wait, library or nccl
  std::string fault_file;            // once it exists, the next kernel faults
  std::string damage_file;           // once it exists, what the network reads of a GPU has a wrong bit
};

Settings& settings();

// A copy for the running kernel, which reads it too often for a call.
inline Planted planted_now = Planted::kNone;

// What has run in this process.
struct Counts {
  int64_t launches = 0;  // outside graphs
  int64_t replays = 0;
  int64_t replayed_launches = 0;
  int64_t library_products = 0;
  int64_t nccl_calls = 0;
  int64_t uploaded_bytes = 0;
};

Counts& counts();

}  // namespace estafet::emulator
