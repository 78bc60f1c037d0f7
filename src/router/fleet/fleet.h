#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "router/fleet/instance.h"

namespace estafet::router {

// The instances, and the choice among them. It has no clock and does no I/O.
class Fleet {
 public:
  using Avoid = std::span<const InstancePtr>;

  // Returns null if it is a member already. One server may be a member in both roles.
  InstancePtr add(const http::Url& url, Role role);
  // In every role. False if it is not a member.
  bool remove(const http::Url& url);
  void remove(Instance& member);
  // Null if it is not a member.
  InstancePtr find(const http::Url& url, Role role) const;

  const std::vector<InstancePtr>& members() const { return members_; }
  bool has(Role role, Avoid avoid = {}) const;
  bool can_serve() const { return has(Role::kDecode) || has(Role::kPrefill); }

  // By load and cached prefix, and in turn among equals. Null if none takes requests.
  InstancePtr choose(Role role, const PromptKey& key, Avoid avoid = {});
  // The one to produce a reply: a decode instance, or failing that a prefill instance.
  InstancePtr choose_server(const PromptKey& key, Avoid avoid = {});
  // The one to compute the prompt for `server`. Null if that should do it itself.
  InstancePtr choose_prefill(const PromptKey& key, const Instance& server, int split_threshold, Avoid avoid = {});

  // From whichever instance has the turn that `key` continues; null if none has.
  Json take_conversation(const PromptKey& key, double unix_time);

 private:
  std::vector<InstancePtr> members_;
  uint64_t choices_ = 0;
};

}  // namespace estafet::router
