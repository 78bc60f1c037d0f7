#pragma once

#include <memory>

#include "base/collective.h"
#include "cuda/nccl.h"

namespace estafet::cuda {

struct CheckedNccl {
  std::unique_ptr<Nccl> nccl;  // null if the group must go through the host
  bool in_graphs = false;
};

// Every rank of `group` calls it, and all come to the same result. They use NCCL if each has it and a GPU of its own,
// and a trial moves the right bytes. The first rank logs the outcome.
CheckedNccl connect_nccl(const std::shared_ptr<Device>& device, Collective& group, bool wanted, bool graphs);

}  // namespace estafet::cuda
