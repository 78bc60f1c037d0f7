#pragma once

#include <utility>
#include <variant>
#include <vector>

#include "base/endpoint.h"
#include "transfer/events.h"
#include "transfer/messages.h"
#include "transfer/orders.h"

namespace estafet {

struct CloseLink {};

// Connect to an endpoint, send a message, or close.
struct LinkCommand {
  LinkId link = 0;
  std::variant<Endpoint, wire::Message, CloseLink> action;
};

// The state machines do no I/O and call no one. They leave here what the network, the couriers and the engine are to
// do.
struct Outbox {
  std::vector<LinkCommand> commands;
  std::vector<CourierOrder> orders;
  std::vector<TransferEvent> events;

  bool has_mail() const { return !commands.empty() || !orders.empty(); }
  void send(LinkId link, wire::Message message) { commands.push_back({link, std::move(message)}); }
};

}  // namespace estafet
