#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/protocol.h"
#include "cluster/topology.h"
#include "net/control_connection.h"

namespace estafet {

// A worker that has loaded its shard, as the head sees it.
struct Member {
  std::unique_ptr<net::ControlConnection> connection;
  std::string name;  // as in "rank 3 on 10.0.0.2"
  std::optional<control::Loaded> loaded;
};

struct RendezvousOptions {
  Endpoint endpoint;         // port 0 binds a free one
  std::string port_setting;  // for messages
  Topology topology;
  control::Terms terms;
  // For every rank to join. Loading takes as long as it takes.
  Duration patience{};
  std::string secret;  // that workers must prove; empty for none
};

// Where the head waits for its workers. One that differs is told how and sent away, and its place stays open.
class Rendezvous {
 public:
  // Listens. Throws an Error that names the setting at fault.
  explicit Rendezvous(RendezvousOptions options);

  Endpoint endpoint() const { return {options_.endpoint.host, listener_.port()}; }
  // Returns the members by rank, or throws an Error that names the missing ones. `check` is called often, to throw.
  std::vector<Member> gather(const std::function<void()>& check);

 private:
  using Callers = std::list<std::unique_ptr<net::ControlConnection>>;

  void serve_whoever_is_ready();
  void admit(std::unique_ptr<net::ControlConnection> caller);
  void warn_of_stranger(const std::string& reason);
  void hear_from(Member& member);
  void compare_weights();
  void send_away(Member& member, const std::string& reason);
  std::vector<int> missing_ranks() const;

  RendezvousOptions options_;
  net::SideListener listener_;
  Callers callers_;  // that have not spoken yet, oldest first
  std::vector<Member> members_;
  Time deadline_;
  std::string last_refusal_;
  Time warn_after_;
};

}  // namespace estafet
