#include "cli/stack/weight_sharing.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "base/shared_store.h"
#include "base/system_resources.h"
#include "cli/flags/environment.h"

namespace estafet {
namespace {

constexpr const char* kWeightStoreVariable = "ESTAFET_WEIGHT_STORE";  // its descriptor

std::optional<int> environment_count(const char* name) {
  const std::optional<double> value = environment_positive(name);
  if (!value) return std::nullopt;
  return static_cast<int>(std::clamp<double>(*value, 1, std::numeric_limits<int>::max()));
}

}  // namespace

std::shared_ptr<SharedStore> make_weight_store() {
  if (!environment_switch("ESTAFET_SHARE_WEIGHTS", /*if_unset=*/true)) return nullptr;
  try {
    return SharedStore::create();
  } catch (const Error& error) {
    log_warning("Weights are not shared, so each process packs its own: {}", error.what());
    return nullptr;
  }
}

void pass_weight_store(const SharedStore* store, ChildOptions& child) {
  child.inherited_descriptor = store != nullptr ? store->descriptor() : -1;
  child.environment[kWeightStoreVariable] = store != nullptr ? std::to_string(store->descriptor()) : "";
}

void inherit_weight_store(int server, ServeSettings& settings) {
  const std::optional<int> descriptor = environment_count(kWeightStoreVariable);
  if (!descriptor) return;
  const int sharers = environment_count(kWeightSharersVariable).value_or(1);
  try {
    settings.backend.shared_weights = std::make_shared<SharedStore>(*descriptor, server);
    settings.weight_sharers = sharers;
    close(*descriptor);
  } catch (const Error& error) {
    log_warning("Weights are not shared, so this process packs its own: {}", error.what());
  }
}

void open_weight_store(ServeSettings& settings) {
  inherit_weight_store(getpid(), settings);
  const bool has_copies = settings.parallel.local_ranks.size() > settings.parallel.topology.ranks_per_replica();
  if (has_copies && !settings.backend.shared_weights) settings.backend.shared_weights = make_weight_store();
}

int64_t host_memory_for_weights(const ServeSettings& settings) {
  const SharedStore* store = settings.backend.shared_weights.get();
  const int64_t waiting = store != nullptr ? store->resident_bytes() - store->totals().obtained : 0;
  return available_memory_bytes() + std::max<int64_t>(waiting, 0);
}

int64_t settle_shared_weights(const ServeSettings& settings) {
  const SharedStore* store = settings.backend.shared_weights.get();
  if (store == nullptr || store->totals().obtained == 0) return 0;
  const auto [obtained, written, first_in_group] = store->totals();
  log_info("Shared weights: {}, of which this process packed {}", format_bytes(obtained), format_bytes(written));
  // Beside a GPU they are experts on the host, which take nothing from its cache.
  return settings.gpu ? 0 : obtained - first_in_group / settings.weight_sharers;
}

}  // namespace estafet
