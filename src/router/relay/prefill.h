#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/json.h"
#include "router/context.h"
#include "router/leg.h"
#include "router/relay/client_request.h"

namespace estafet::router {

// A prefill leg and the ticket that it brings. It stays after its request has left, for as long as it takes to give
// back a ticket that no decode leg used.
class Prefill final : public Job, public std::enable_shared_from_this<Prefill> {
 public:
  enum class Outcome : uint8_t {
    kDone,     // with a ticket, unless the instance had none to give
    kRefused,  // the request is at fault, at least by this instance's limits
    kFailed,
  };

  Prefill(Context& context, InstancePtr instance, std::shared_ptr<const ClientRequest> request);

  void start(const std::string& leg_id, http::RecordPtr record, std::function<void(Outcome)> on_outcome);

  const InstancePtr& instance() const { return instance_; }
  // Null until kDone.
  const Json& ticket() const { return ticket_; }
  // How much of the prompt the instance found in its caches. 0 until kDone.
  int64_t cached_tokens() const { return cached_tokens_; }
  // For a decode leg that starts at the same time. Null unless the instance is known to push.
  Json promise_ticket(const std::string& leg_id);
  // The promised ticket turned out to name another process.
  bool broke_promise() const;

  // The decode leg has accepted the request, and with it the duty to release the lease.
  void on_collected() { collected_ = true; }
  // The request has no more use for this. The outcome is not reported after it.
  void leave();

 private:
  void on_reply(const http::CallResult& result);
  void settle();
  void release_through(const InstancePtr& courier);

  Context& context_;
  InstancePtr instance_;
  std::shared_ptr<const ClientRequest> request_;
  std::function<void(Outcome)> on_outcome_;
  std::optional<Leg> leg_;
  Json promised_source_;
  Json ticket_;
  int64_t cached_tokens_ = 0;
  bool collected_ = false;
};

}  // namespace estafet::router
