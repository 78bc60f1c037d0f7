#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "http/server.h"

namespace estafet::http {

// A request for /health that accepts this type gets the card as its body.
inline constexpr const char* kModelCardType = "application/vnd.estafet.model+json";
// An instance answers 503 to a request that names another identity than its own.
inline constexpr const char* kIdentityHeader = "X-Estafet-Identity";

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
  // It embeds or scores, and does not generate.
  bool pools = false;

  bool operator==(const ModelCard&) const = default;
  bool may_serve(std::string_view name) const;
};

// An empty card unless `body` is one.
ModelCard read_model_card(std::string_view body);

// `handler`, which now shows its card and refuses what is meant for another identity. Its /health answers at once.
Handler with_model_card(Handler handler, const ModelCard& card);

}  // namespace estafet::http
