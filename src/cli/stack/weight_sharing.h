#pragma once

#include <cstdint>
#include <memory>

#include "base/child_process.h"
#include "cli/settings/serve_settings.h"

// The instances of `estafet up`, and a host's data-parallel ranks, keep the CPU's packed weights in one SharedStore.
// Their parent makes it and holds it, so it is still there when one of them starts again.
namespace estafet {

// Tells an instance how many use the same copy of the weights, itself included.
inline constexpr const char* kWeightSharersVariable = "ESTAFET_WEIGHT_SHARERS";

// Null with ESTAFET_SHARE_WEIGHTS=0, or after a warning if the system refuses.
std::shared_ptr<SharedStore> make_weight_store();

// `store` may be null.
void pass_weight_store(const SharedStore* store, ChildOptions& child);

// Takes the parent's store, if it has passed one. `server` is the process that the rank belongs to.
void inherit_weight_store(int server, ServeSettings& settings);

// For a server: the same, or else a new store if it has several data-parallel ranks on this host.
void open_weight_store(ServeSettings& settings);

// The available memory, with that of any shared weights that this process has not yet asked for.
int64_t host_memory_for_weights(const ServeSettings& settings);

// After loading: how much of the device's weights other ranks or instances account for. It logs what was shared.
int64_t settle_shared_weights(const ServeSettings& settings);

}  // namespace estafet
