#pragma once

#include <cstdint>
#include <memory>

#include "backend/backend.h"
#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"
#include "model/cost.h"

// The one place that picks a backend.
namespace estafet {

// Of the device that the flags ask for. It makes no backend.
Capabilities device_capabilities(const Flags& flags);

// Throws unless this host has the GPUs that its ranks need. Says so if it has one that --device auto leaves idle.
void check_devices(const Flags& flags, const ServeSettings& settings);

// The most of this host's ranks that keep their weights in one memory. They take its GPUs in turn.
int ranks_sharing_memory(const ServeSettings& settings);

// The NUMA nodes that so many ranks of this host divide: all where that goes evenly, and else 1.
int nodes_divided_by(int ranks);

// Whether KV should go from GPU to GPU where it can.
bool moves_kv_directly(const ServeSettings& settings);

// For the served model, a worker's share of it, or a draft model.
std::unique_ptr<Backend> make_backend(const ServeSettings& settings);

// What --gpu-memory-utilization is a share of, before any weights are loaded. Throws if a GPU has less free than that.
int64_t device_memory_bytes(const ServeSettings& settings);

// What a backend that has loaded its model takes of that memory, beside its cache.
int64_t backend_bytes(const Backend& backend, const ModelCost& cost, const ServeSettings& settings);

}  // namespace estafet
