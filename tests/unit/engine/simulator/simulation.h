#pragma once

#include <cstdint>

#include "engine/simulator/cluster.h"

namespace estafet {

enum class Scenario : uint8_t {
  kAlone,    // one instance with no transfer config, and clients that leave
  kOrderly,  // prefill and decode instances, and clients that leave. No transfer may fail, and no lease run out
  kHostile,  // any instance in any role, with broken, silent and slow links, pauses, restarts and wrong tickets
};

// Serves one seed's requests and checks each answer against a solo run, then that everything drains and every page
// returns. Adds what happened to `tally`.
void simulate(Scenario scenario, uint64_t seed, Tally& tally);

}  // namespace estafet
