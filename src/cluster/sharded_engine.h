#pragma once

#include <memory>
#include <vector>

#include "cluster/rendezvous.h"
#include "engine/engine.h"
#include "engine/observer.h"
#include "engine/options.h"
#include "net/transport.h"

namespace estafet {

struct ReplicaSetup {
  EngineOptions options;
  EngineObserver* observer = nullptr;    // outlives the engine
  std::unique_ptr<Transport> transport;  // exactly when options.transfer is given
};

// Starts the workers, each with its Start, and then an engine for each replica, whose steps and transfers they carry
// out. The engines fail together when a worker does, and stop together when one of them is destroyed.
std::vector<std::unique_ptr<Engine>> start_sharded_engines(const Topology& topology, std::vector<Member> members,
                                                           const std::vector<control::Start>& starts,
                                                           std::vector<ReplicaSetup> replicas, Duration patience);

}  // namespace estafet
