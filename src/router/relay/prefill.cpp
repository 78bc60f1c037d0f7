#include "router/relay/prefill.h"

#include <chrono>
#include <utility>

#include "base/log.h"
#include "router/json_members.h"

namespace estafet::router {
namespace {

// After this, the lease's own expiry has to free the pages.
constexpr Duration kCleanUpTimeout = std::chrono::seconds(5);

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Prefill::Outcome outcome_of(const http::CallResult& result) {
  const int status = result.response.status;
  if (result.failed() || status == 429 || status >= 500) return Prefill::Outcome::kFailed;
  return status == 200 ? Prefill::Outcome::kDone : Prefill::Outcome::kRefused;
}

}  // namespace

Prefill::Prefill(Context& context, InstancePtr instance, std::shared_ptr<const ClientRequest> request)
    : context_(context), instance_(std::move(instance)), request_(std::move(request)) {}

void Prefill::start(const std::string& leg_id, http::RecordPtr record, std::function<void(Outcome)> on_outcome) {
  context_.jobs.insert(shared_from_this());
  on_outcome_ = std::move(on_outcome);
  // A turn that this instance wrote itself is in its own cache.
  const bool is_own_turn =
      instance_->role() == Role::kAny && !instance_->take_conversation(request_->key(), unix_time()).is_null();
  const Json conversation =
      is_own_turn ? Json() : context_.fleet.take_conversation(request_->key(), unix_time(), instance_->card().weights);
  leg_.emplace(
      context_, instance_,
      with_adapter_header(request_->prefill_leg(leg_id, conversation, instance_->ranks), *instance_, request_->model()),
      http::CallHandlers{.on_done = [this](const http::CallResult& result) { on_reply(result); }},
      LegPurpose{std::move(record), http::LegKind::kPrefill});
}

Json Prefill::promise_ticket(const std::string& leg_id) {
  promised_source_ = instance_->push_source;
  return promised_source_.is_null() ? Json() : push_ticket(promised_source_, leg_id);
}

bool Prefill::broke_promise() const {
  return !promised_source_.is_null() && !ticket_.is_null() && push_source_of(ticket_) != promised_source_;
}

void Prefill::on_reply(const http::CallResult& result) {
  const auto self = shared_from_this();
  leg_.reset();
  const Outcome outcome = outcome_of(result);
  if (outcome == Outcome::kDone) {
    Json reply = http::parse_reply(result.response.body);
    if (Json ticket = take_member(reply, "kv_transfer_params"); ticket.is_object() && !ticket.empty()) {
      ticket_ = std::move(ticket);
    }
    const Json& cached = member(member(member(reply, "usage"), "prompt_tokens_details"), "cached_tokens");
    if (cached.is_number_integer()) cached_tokens_ = cached.get<int64_t>();
    instance_->remember_prompt(request_->key());
    instance_->push_source = push_source_of(ticket_);
  }
  if (!on_outcome_) return settle();
  if (outcome != Outcome::kDone) {
    ++context_.counters.prefill_failures;
    log_debug("A prefill leg failed: {}", result.failed() ? result.error : result.response.body);
  }
  std::exchange(on_outcome_, nullptr)(outcome);
}

void Prefill::leave() {
  on_outcome_ = nullptr;
  if (!leg_) return settle();
  // Closing outright would lose a ticket that is already on its way here.
  if (!collected_) leg_->hang_up();
  leg_->give_up_after(kCleanUpTimeout);
}

void Prefill::settle() {
  if (ticket_.is_null() || (collected_ && !broke_promise())) {
    context_.jobs.erase(shared_from_this());
    return;
  }
  ++context_.counters.released_tickets;
  const InstancePtr decode = context_.fleet.choose(Role::kDecode, {}, {.weights = instance_->card().weights});
  release_through(decode && !decode->is_late() ? decode : instance_);
}

// Any instance can release a ticket. The holder itself is the last resort.
void Prefill::release_through(const InstancePtr& courier) {
  const auto on_done = [this, last_resort = courier == instance_](const http::CallResult& result) {
    // Only a 400 shows that the instance has read the ticket.
    if (result.response.status != 400 && !last_resort) return release_through(instance_);
    context_.jobs.erase(shared_from_this());
  };
  http::Request request = release_request(ticket_, request_->key().prompts);
  request.headers = request_->headers();
  leg_.emplace(context_, courier, std::move(request), http::CallHandlers{.on_done = on_done});
  leg_->give_up_after(kCleanUpTimeout);
}

}  // namespace estafet::router
