#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "http/server.h"
#include "http/sse.h"
#include "router/context.h"
#include "router/leg.h"
#include "router/relay/client_request.h"
#include "router/relay/key_resolver.h"
#include "router/relay/prefill.h"
#include "router/relay/retry_policy.h"
#include "router/relay/transcript.h"

namespace estafet::router {

// Carries one generation request through its legs, and through new ones whenever a leg fails.
class Relay final : public Job, public std::enable_shared_from_this<Relay> {
 public:
  Relay(Context& context, http::ReplyPtr reply, size_t body_bytes);
  ~Relay() override;

  void start(http::Request request, uint64_t spare_seed, std::shared_ptr<translation::Translator> translator,
             std::string cache_scope);

 private:
  void begin(std::shared_ptr<ClientRequest> request);
  void attempt();
  RequestSize size() const;
  void book(std::optional<Booking>& booking, Instance& instance, Booking::Kind kind);
  void wait_for_instance();
  void on_prefill(Prefill::Outcome outcome);
  void start_decode(const Json& ticket);
  void consider_handover();

  bool on_decode_head(const http::Response& head);
  void on_decode_data(std::string_view bytes);
  // False if the event ended the leg.
  bool on_event(const std::string& data);
  void on_decode_done(http::CallResult result);
  void pass_whole(http::Response response);

  void on_refusal(http::Response response);
  void retry(http::Response error, bool interrupted);
  void fail_with(http::Response error);
  void write_event(std::string_view data);
  void end_stream();
  void drop_legs();
  void retire();

  Context& context_;
  http::ReplyPtr reply_;
  http::RecordPtr record_ = reply_->record();
  size_t body_bytes_;
  std::shared_ptr<const ClientRequest> request_;
  KeyResolver resolver_;
  std::optional<Transcript> transcript_;
  RetryBudget budget_;
  Needs needs_;
  std::vector<InstancePtr> failed_;  // those that answered with a 5xx other than 503
  // The least that any prefill leg found cached, since a later leg may find an earlier one's work.
  std::optional<int64_t> cached_tokens_;
  bool may_split_ = true;
  std::optional<http::Response> last_error_;
  http::Timer pause_;
  std::shared_ptr<const void> handover_;  // see Instance::handover

  // The current attempt.
  std::string leg_id_;
  Route route_;
  std::string leg_identity_;
  std::string leg_adapter_;
  std::optional<Claim> reservation_;  // of the server, while the prefill leg runs first
  std::shared_ptr<Prefill> prefill_;
  std::optional<Leg> decode_;
  bool accepted_ = false;
  http::Headers reply_headers_;
  http::SseParser events_;
  std::optional<Booking> prefill_booking_;
  std::optional<Booking> decode_booking_;
  std::optional<Time> draining_since_;
};

}  // namespace estafet::router
