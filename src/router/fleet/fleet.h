#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "router/fleet/instance.h"

namespace estafet::router {

// What a request needs of an instance.
struct Needs {
  // Empty for the model of the first decode instance. A name that no member has may go anywhere, to be refused.
  std::string model;
  std::optional<std::string> identity;  // to continue a stream
  std::optional<std::string> weights;   // to exchange KV
  std::optional<int> context_beyond;    // a max_model_len that has proved too short
  std::vector<InstancePtr> avoid;
};

// The instances, and the choice among them. It has no clock and does no I/O.
class Fleet {
 public:
  // See Options::one_model.
  explicit Fleet(bool one_model = false) : one_model_(one_model) {}

  // Returns null if it is a member already. One server may be a member in both roles.
  InstancePtr add(const http::Url& url, Role role);
  // In every role. False if it is not a member.
  bool remove(const http::Url& url);
  void remove(Instance& member);
  // Null if it is not a member.
  InstancePtr find(const http::Url& url, Role role) const;
  void set_card(Instance& member, http::ModelCard card);

  const std::vector<InstancePtr>& members() const { return members_; }
  bool has_model(const std::string& name) const;
  // Whether the instance gets no new request, because it has another model than the rest.
  bool stands_by(const Instance& instance) const;
  // Those that take requests and meet the needs.
  std::vector<InstancePtr> candidates(const Needs& needs) const;
  bool has(Role role, const Needs& needs = {}) const;
  // Of any model.
  bool can_serve() const;

  // By load and cached prefix, and in turn among equals. Null if there is no candidate.
  InstancePtr choose(Role role, const PromptKey& key, const Needs& needs = {});
  // The one to produce a reply: a decode instance, or failing that a prefill instance.
  InstancePtr choose_server(const PromptKey& key, const Needs& needs = {});
  // The one to compute the prompt for `server`. Null if that should do it itself.
  InstancePtr choose_prefill(const PromptKey& key, const Instance& server, int split_threshold,
                             const Needs& needs = {});

  // From whichever instance with these weights has the turn that `key` continues; null if none has.
  Json take_conversation(const PromptKey& key, double unix_time, const std::string& weights = {});

 private:
  const http::ModelCard* default_card() const;
  const std::string* served_identity() const;

  bool one_model_;
  std::vector<std::string> identities_;  // with one model: in the order in which they first came
  std::vector<InstancePtr> members_;
  uint64_t choices_ = 0;
};

}  // namespace estafet::router
