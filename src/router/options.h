#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "base/types.h"

namespace estafet::router {

enum class Role : uint8_t {
  kPrefill,
  kDecode,
  kAny,  // the router gives it one of the others, by the load
};

constexpr const char* name_of(Role role) {
  if (role == Role::kAny) return "any";
  return role == Role::kPrefill ? "prefill" : "decode";
}

// In seconds.
struct Targets {
  double first_token = 2;
  double token_gap = 0.1;  // a reply's mean
};

struct Options {
  // Send both legs at once, where the prefill instance is known to push.
  bool push = false;
  // A prompt is split if its decode instance lacks at least this many of its tokens.
  int split_threshold = 32;
  Targets targets;
  // A stream that runs this long on a draining instance moves to another.
  Duration handover_delay = std::chrono::seconds(2);
  Duration health_interval = std::chrono::seconds(1);
  // An instance that is silent for this long loses its requests to the others.
  Duration health_timeout = std::chrono::seconds(10);
  // How long an interrupted request waits for an instance to come up.
  Duration failover_timeout = std::chrono::seconds(30);
  // An instance that registered itself is dropped when it has not done so again for this long.
  Duration discovery_timeout = std::chrono::seconds(10);
  // Of one request, with no token gained in between.
  int max_retries = 8;
  bool remote_admin = false;
  // An instance that ends is restarted, so a new request waits for one as long as an interrupted one does.
  bool instances_return = false;
  // Fixes the series of seeds given to streams that bring none.
  std::optional<uint64_t> seed;
};

}  // namespace estafet::router
