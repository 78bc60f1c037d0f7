#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "router/fleet/instance.h"

namespace estafet::router {

// What a request needs of an instance.
struct Needs {
  // Empty for the model of the first decode instance. A name that no member has may go anywhere, to be refused.
  std::string model;
  bool pools = false;                   // without a known name, a model of this kind is preferred
  std::optional<std::string> identity;  // to continue a stream
  std::optional<std::string> weights;   // to exchange KV
  std::optional<std::string> adapter;   // for either: the digest of the adapter that `model` names
  std::optional<int> context_beyond;    // a max_model_len that has proved too short
  std::vector<InstancePtr> avoid;
};

struct Route {
  InstancePtr server;   // null if there is no candidate
  InstancePtr prefill;  // null if the server computes the prompt itself
  // Keeps the books of the legs. Null if all roles are fixed.
  Dispatcher* dispatcher = nullptr;
};

// The instances, and the choice among them. It does no I/O.
class Fleet {
 public:
  explicit Fleet(const Options& options = {}) : options_(options) {}

  // A group is the instances that `estafet up` keeps running for one model. The model's names stay known while none of
  // them is a member. An instance with a later identity stands by while one with an earlier identity is up. Returns
  // the value for Instance::group.
  int add_group(std::vector<std::string> names);
  // While instances are being replaced, none stands by. Those that are members afterwards set the identity anew.
  void set_replacing(bool replacing);
  bool is_replacing() const { return replacing_; }

  // False if it is a member already. One server may be a member in several roles.
  bool add(const InstancePtr& instance);
  // In every role. False if it is not a member.
  bool remove(const http::Url& url);
  void remove(Instance& member);
  // Null if it is not a member.
  InstancePtr find(const http::Url& url, Role role) const;
  void set_card(Instance& member, http::ModelCard card);

  const std::vector<InstancePtr>& members() const { return members_; }
  bool has_model(const std::string& name) const;
  // The digest of the adapter of that name, if possible on an instance that takes requests. Empty if no member has one.
  std::string adapter_digest(const std::string& name) const;
  // Whether the instance gets no new request, because it has another model than the rest of its group.
  bool stands_by(const Instance& instance) const;
  // Those that take requests and meet the needs.
  std::vector<InstancePtr> candidates(const Needs& needs) const;
  // An instance without a fixed role counts as a decode instance, and kAny asks for any role.
  bool has(Role role, const Needs& needs = {}) const;
  // Whether any instance takes requests, whatever its model.
  bool can_serve() const;

  // By costs if a candidate has no fixed role, and otherwise as the functions below choose. If a stream resumes, `size`
  // has its reply so far on top of the tokens of `key`.
  Route route(const PromptKey& key, const RequestSize& size, const Needs& needs);
  // The instance to fetch the prompt that `route.prefill` has computed. Null if there is none.
  InstancePtr choose_fetcher(const Route& route, const PromptKey& key, const RequestSize& size, Needs needs);

  // By load and cached prefix, and in turn among equals. Null if there is no candidate. Roles count as for has().
  InstancePtr choose(Role role, const PromptKey& key, const Needs& needs = {});
  // The one to produce a reply: a decode instance, or failing that a prefill instance.
  InstancePtr choose_server(const PromptKey& key, const Needs& needs = {});
  // The one to compute the prompt for `server`. Null if that should do it itself.
  InstancePtr choose_prefill(const PromptKey& key, const Instance& server, int split_threshold,
                             const Needs& needs = {});

  // From whichever instance with these weights has the turn that `key` continues; null if none has.
  Json take_conversation(const PromptKey& key, double unix_time, const std::string& weights = {});

 private:
  struct Group {
    http::ModelCard card;                 // the latest
    std::vector<std::string> identities;  // in the order in which they first came
  };

  void note_identity(const Instance& member);
  const http::ModelCard* default_card(bool pools) const;
  Route route_by_costs(std::vector<InstancePtr> instances, const PromptKey& key, RequestSize size, const Needs& needs);

  Options options_;
  std::vector<Group> groups_;
  bool replacing_ = false;
  std::vector<InstancePtr> members_;
  std::map<std::string, Dispatcher> dispatchers_;  // by the model's first name
  uint64_t choices_ = 0;
};

}  // namespace estafet::router
