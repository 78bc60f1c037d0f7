#pragma once

#include <utility>
#include <variant>
#include <vector>

#include "base/endpoint.h"
#include "transfer/events.h"
#include "transfer/messages.h"

namespace estafet {

struct CloseLink {};

// Connect to an endpoint, send a message, or close.
struct LinkCommand {
  LinkId link = 0;
  std::variant<Endpoint, wire::Message, CloseLink> action;
};

// The state machines do no I/O and call no one. They leave here what the network and the engine are to do.
struct Outbox {
  std::vector<LinkCommand> commands;
  std::vector<TransferEvent> events;

  void send(LinkId link, wire::Message message) { commands.push_back({link, std::move(message)}); }
};

}  // namespace estafet
