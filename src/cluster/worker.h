#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backend/collective_ops.h"
#include "cluster/mailbox.h"
#include "cluster/protocol.h"
#include "cluster/topology.h"
#include "engine/steps/shard.h"
#include "net/control_connection.h"
#include "net/ucc_world.h"

namespace estafet {

struct WorkerOptions {
  Endpoint head;
  int rank = 0;
  Topology topology;
  control::Terms terms;
  Duration patience{};    // for the head to answer
  Duration eager_wait{};  // see UccWorld
  // Addresses of this host, for collectives and for KV. Without one, the interface that routes to the head is used.
  std::optional<std::string> collective_host;
  std::optional<std::string> transfer_host;
  std::function<std::unique_ptr<Transport>(const UcxTransportOptions&)> open_transport;
  std::string secret;  // see RendezvousOptions
  bool spans_hosts = false;
};

// One rank's process. It does what the head says, and ends the process the moment that the head is gone, whatever its
// other threads are in the middle of. So it is never destroyed: leave() is the way out.
class Worker {
 public:
  // Joins the head, before any other thread starts. Throws an Error with the head's reason if it is refused.
  explicit Worker(WorkerOptions options);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // For loading the model. They work once serve() has been called.
  const Peers& peers() const { return peers_; }
  [[noreturn]] void serve(Model& model, CollectiveOps& collectives, Drafter* drafter, control::Loaded loaded);
  // Tells the head, which ends the group.
  [[noreturn]] void leave(const std::string& reason);

 private:
  void add_groups();
  void run_until_failure(const char* thread_name, const std::function<void()>& loop);
  void listen();
  void answer(const control::CellRequest& request);
  void run_courier(Duration idle_link_duration);
  [[noreturn]] void run_steps(bool overlap);
  control::ToWorker next_for_steps();
  void send(control::ToHead message) { connection_->send(control::encode_for_head(std::move(message))); }

  WorkerOptions options_;
  std::unique_ptr<net::ControlConnection> connection_;
  std::string address_;
  net::UccWorld world_;
  Peers peers_;
  std::vector<std::pair<Collective*, const Pipe*>> groups_;  // as CollectiveOps::connect() takes them
  std::unique_ptr<Pipe> previous_stage_;
  std::unique_ptr<Pipe> next_stage_;
  Mailbox<control::ToWorker> inbox_;
  Mailbox<CourierOrder> orders_;
  // Both are set before Started is sent, and so before the head asks for anything that needs them.
  std::optional<Shard> shard_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace estafet
