#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "base/collective.h"
#include "cuda/runtime.h"

// NVIDIA's library of collectives, which is loaded at run time. Its failures are thrown as Error.
namespace estafet::cuda {

// One rank makes it, and all of a group join under it.
struct NcclId {
  std::array<char, 128> bytes{};
};

// Pieces of device memory, one for each rank. The edges count bytes.
struct RankPieces {
  Global<std::byte> memory;
  std::span<const int64_t> edges;
};

class Nccl {
 public:
  // Throws if the library is missing.
  explicit Nccl(Device& device);
  // Also ends the work that still waits for another rank.
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  NcclId make_id() const;
  // Returns when every rank has called it. `stream` is any of the device's.
  void join(Stream& stream, const NcclId& id, int rank, int ranks);

  // Rank r has filled the r-th `piece_bytes` of `pieces`, and gets the rest.
  Launch all_gather(Global<std::byte> pieces, int64_t piece_bytes) const;
  void all_to_all(Stream& stream, RankPieces sent, RankPieces received) const;

 private:
  struct Functions;

  void check(int status, const char* action) const;

  std::unique_ptr<const Functions> functions_;
  void* communicator_ = nullptr;
  int rank_ = 0;
  int ranks_ = 0;
};

struct CheckedNccl {
  std::unique_ptr<Nccl> nccl;  // null if the group must go through the host
  bool in_graphs = false;
};

// Every rank of `group` calls it, and all come to the same result. They use NCCL if each has it and a GPU of its own,
// and a trial moves the right bytes. The first rank logs the outcome.
CheckedNccl connect_nccl(const std::shared_ptr<Device>& device, Collective& group, bool wanted, bool graphs);

}  // namespace estafet::cuda
