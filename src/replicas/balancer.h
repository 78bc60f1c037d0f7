#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "net/transport.h"
#include "transfer/options.h"

namespace estafet {

struct BalancerOptions {
  int block_size = 16;
  bool prefix_caching = true;
  std::optional<TransferOptions> transfer;  // the instance's own id, without a rank
  // Proxies that send both legs at once take one ticket's address for the whole instance, so tickets name the head.
  bool push = false;
};

// One engine over an engine for each data-parallel rank. A request goes to the rank that it pins, or else by load and
// cached prefix. `transport` is the head's side channel, and is given exactly when options.transfer is.
std::unique_ptr<Engine> balance(std::vector<std::unique_ptr<Engine>> ranks, const BalancerOptions& options,
                                std::unique_ptr<Transport> transport = nullptr);

}  // namespace estafet
