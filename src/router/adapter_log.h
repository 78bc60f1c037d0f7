#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "http/message.h"
#include "router/fleet/instance.h"

namespace estafet::router {

struct Context;

// A client's request to load or unload an adapter.
struct AdapterChange {
  std::string adapter;
  http::Request request;
};

// The changes of adapters that went through the router, for each group of `estafet up`. An instance that has missed
// some is given them: it started later, was down, stood by, or was waiting to replace another.
class AdapterLog {
 public:
  // Numbered from 1 in their order. Only the latest change of each adapter is kept.
  using Changes = std::map<int64_t, std::shared_ptr<const AdapterChange>>;

  // `instance` has carried out `change`.
  void note(Context& context, Instance& instance, const std::shared_ptr<const AdapterChange>& change);
  // The instance takes no request until it has what it missed.
  void catch_up(Context& context, const InstancePtr& instance);

 private:
  std::map<int, Changes> by_group_;
};

}  // namespace estafet::router
