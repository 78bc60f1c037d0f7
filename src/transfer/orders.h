#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/endpoint.h"
#include "cache/page_pools.h"
#include "transfer/events.h"
#include "transfer/lease.h"
#include "transfer/messages.h"

// An engine decides what moves, and each of its ranks has a courier that moves that rank's cells. Every courier gets
// every order. The engine pins the pages that an order names until each courier has reported that it is done with them.
namespace estafet {

// One reader may have the first `tokens` tokens, as far as they are settled. A later order for the grant replaces it.
struct GrantOrder {
  wire::GrantId grant = 0;
  std::string key;
  int tokens = 0;
  Settled settled;
  std::vector<PageTable> tables;
  bool staged = false;            // the pages are the staging pool's
  bool mixed_arithmetic = false;  // for the parcels
};

// Answered with Revoked.
struct RevokeOrder {
  wire::GrantId grant = 0;
};

// What one rank takes from one of the holder's ranks.
struct Route {
  Endpoint source;
  std::vector<PartHeads> heads;
};

// Answered with FetchEnded.
struct FetchOrder {
  wire::FetchId fetch = 0;
  wire::GrantId grant = 0;
  std::string key;
  Range tokens;
  std::vector<PageTable> tables;
  std::vector<std::vector<Route>> routes;  // by rank
  // Unless 0, both instances are one process each, and the parcels take this link of the engine's.
  LinkId shared_link = 0;
};

// Ends a fetch early. It is still answered with FetchEnded.
struct CancelOrder {
  wire::FetchId fetch = 0;
};

using CourierOrder = std::variant<GrantOrder, RevokeOrder, FetchOrder, CancelOrder>;

struct Revoked {
  wire::GrantId grant = 0;
};

struct FetchEnded {
  wire::FetchId fetch = 0;
  FinishedTransfer statistics;
  std::string failure;            // empty if every cell is in place
  bool lost_link = false;         // one that had been up, so another attempt may succeed
  bool mixed_arithmetic = false;  // if any parcel said so
};

// A FinishedTransfer is all that one of a reader's ranks asked of this one.
using CourierReport = std::variant<Revoked, FetchEnded, FinishedTransfer>;

// Keeps pages from being reused until every rank's courier has let go of them.
class Pins {
 public:
  explicit Pins(int ranks) : ranks_(ranks) {}

  void add(uint64_t id, SharedPages pages) { pins_[id] = {std::move(pages), ranks_}; }
  // For one rank. True if it was the last.
  bool let_go(uint64_t id) {
    if (--pins_.at(id).ranks > 0) return false;
    pins_.erase(id);
    return true;
  }
  bool empty() const { return pins_.empty(); }

 private:
  struct Pin {
    SharedPages pages;
    int ranks = 0;
  };

  int ranks_;
  std::map<uint64_t, Pin> pins_;
};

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
