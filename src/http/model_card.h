#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/step_costs.h"
#include "http/handler.h"

namespace estafet::http {

// A request for /health that accepts this type gets the card as its body.
inline constexpr const char* kModelCardType = "application/vnd.estafet.model+json";
// An instance answers 503 to a request that names another identity than its own.
inline constexpr const char* kIdentityHeader = "X-Estafet-Identity";
// The same for the digest of the adapter that a request's `model` names.
inline constexpr const char* kAdapterHeader = "X-Estafet-Adapter";

// The digest of each adapter's content, by name.
using AdapterDigests = std::map<std::string, std::string>;

// What an instance tells a router about its model. All is empty for a server that does not say.
struct ModelCard {
  std::vector<std::string> names;
  // Equal for instances that can use each other's KV, whatever their arithmetic.
  std::string weights;
  // Equal for instances that give the same answers, and so can continue each other's streams.
  std::string identity;
  int max_model_len = 0;
  // It has several keys, each with a cache scope of its own.
  bool separates_keys = false;
  // Only these change while an instance runs.
  AdapterDigests adapters;
  // It embeds or scores, and does not generate.
  bool pools = false;

  bool operator==(const ModelCard&) const = default;
  bool may_serve(std::string_view name) const;
  // Empty if it has no adapter of that name.
  std::string adapter_digest(const std::string& name) const;
};

// An empty card unless `body` is one.
ModelCard read_model_card(std::string_view body);

// Wraps `handler` to show the card, and to refuse what is meant for another identity. Its /health must answer at once.
Handler with_model_card(Handler handler, const ModelCard& card, std::function<AdapterDigests()> adapters = {});

// An instance's capacity goes to a router in a header beside its card. Unlike the card, it changes all the time.
Handler with_capacity_header(Handler handler, std::function<Capacity()> capacity);

// Empty if the header is missing or malformed.
std::optional<Capacity> read_capacity_header(const Headers& headers);

}  // namespace estafet::http
