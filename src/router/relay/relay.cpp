#include "router/relay/relay.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/log.h"
#include "http/message.h"
#include "router/json_members.h"

namespace estafet::router {

Relay::Relay(Context& context, http::ReplyPtr reply, size_t body_bytes)
    : context_(context),
      reply_(std::move(reply)),
      body_bytes_(body_bytes),
      budget_(context.options),
      pause_(context.loop) {
  ++context_.counters.requests;
  ++context_.running_requests;
  context_.held_body_bytes += body_bytes_;
}

Relay::~Relay() {
  --context_.running_requests;
  context_.held_body_bytes -= body_bytes_;
}

void Relay::start(http::Request request, uint64_t spare_seed, std::shared_ptr<translation::Translator> translator,
                  std::string cache_scope) {
  context_.jobs.insert(shared_from_this());
  struct Reading {
    std::shared_ptr<ClientRequest> request;
    http::Response error;
  };
  const auto reading = std::make_shared<Reading>();
  context_.run_json_work(
      body_bytes_,
      [reading, request = std::move(request), spare_seed, translator = std::move(translator),
       scope = std::move(cache_scope)] {
        try {
          reading->request = std::make_shared<ClientRequest>(request, spare_seed, translator.get(), scope);
        } catch (const std::exception& error) {
          reading->error = http::error_response(error);
        }
      },
      [reading, weak = weak_from_this()] {
        const auto self = weak.lock();
        if (!self) return;
        if (!reading->request) return self->fail_with(std::move(reading->error));
        self->begin(std::move(reading->request));
      });
}

void Relay::begin(std::shared_ptr<ClientRequest> request) {
  if (!reply_->is_open()) return retire();
  reply_->on_client_gone([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->retire();
  });
  const std::string digest = context_.fleet.adapter_digest(request->model());
  if (!digest.empty()) request->set_adapter(digest);
  request_ = std::move(request);
  transcript_.emplace(request_->id(), request_->wants_token_ids());
  needs_.model = request_->model();
  may_split_ = request_->can_be_split();
  resolver_.start(context_, *request_, [this] { attempt(); });
}

void Relay::attempt() {
  drop_legs();
  route_ = context_.fleet.route(resolver_.key(), size(), needs_);
  if (!route_.server) return wait_for_instance();
  // New for each attempt: it names the lease, and an old lease may still be on its way out.
  leg_id_ = random_hex(32);
  if (!route_.prefill) return start_decode(nullptr);

  book(prefill_booking_, *route_.prefill, Booking::Kind::kPrompt);
  prefill_ = std::make_shared<Prefill>(context_, route_.prefill, request_);
  prefill_->start(leg_id_, record_, [this](Prefill::Outcome outcome) { on_prefill(outcome); });
  const bool at_once = context_.options.push || route_.prefill->registered_as_writer;
  const Json ticket = at_once ? prefill_->promise_ticket(leg_id_) : Json();
  if (!ticket.is_null()) return start_decode(ticket);
  reservation_.emplace(route_.server);
}

// A stream that resumes has to compute its reply so far again too.
RequestSize Relay::size() const {
  const PromptKey& key = request_->key();
  const auto resumed = static_cast<int>(transcript_->tokens() / request_->choices());
  return {key.tokens + resumed, key.prompts, request_->choices(), may_split_};
}

void Relay::book(std::optional<Booking>& booking, Instance& instance, Booking::Kind kind) {
  if (route_.dispatcher == nullptr) return;
  const Candidate place{&instance.ledger, instance.cached_tokens(resolver_.key())};
  booking.emplace(*route_.dispatcher, place, kind, size(), request_->is_streamed());
}

void Relay::wait_for_instance() {
  needs_.avoid.clear();
  const bool refused = !context_.fleet.candidates(needs_).empty();
  if (const auto delay = budget_.next_wait(Clock::now(), refused, context_.fleet.is_replacing())) {
    return pause_.start(*delay, [this] { attempt(); });
  }
  if (!refused && needs_.identity && context_.fleet.can_serve()) {
    return fail_with(http::error_response(503, "no instance that is up has the weights that began this stream"));
  }
  fail_with(last_error_.value_or(no_instance_response()));
}

void Relay::on_prefill(Prefill::Outcome outcome) {
  prefill_booking_.reset();
  if (outcome == Prefill::Outcome::kDone) {
    cached_tokens_ = std::min(prefill_->cached_tokens(), cached_tokens_.value_or(prefill_->cached_tokens()));
    transcript_->cap_cached_tokens(*cached_tokens_);
  }
  if (accepted_) return std::exchange(prefill_, nullptr)->leave();
  if (outcome == Prefill::Outcome::kRefused) may_split_ = false;
  if (outcome == Prefill::Outcome::kFailed) needs_.avoid.push_back(prefill_->instance());
  if (outcome != Prefill::Outcome::kDone || prefill_->broke_promise()) {
    // The next legs go in sequence, so this cannot repeat for ever, even if several servers share one URL.
    if (prefill_->broke_promise()) prefill_->instance()->push_source = nullptr;
    return attempt();
  }
  if (decode_) return;
  reservation_.reset();
  route_.server = context_.fleet.choose_fetcher(route_, resolver_.key(), size(), needs_);
  if (!route_.server) return attempt();
  start_decode(prefill_->ticket());
}

void Relay::start_decode(const Json& ticket) {
  const Json resume = transcript_->resume_point();
  ++(ticket.is_null() ? context_.counters.plain_legs : context_.counters.split_legs);
  if (!resume.is_null()) ++context_.counters.resumed_streams;
  transcript_->begin_leg(leg_id_);
  if (!ticket.is_null()) transcript_->cap_cached_tokens(cached_tokens_.value_or(0));
  leg_identity_ = route_.server->card().identity;
  leg_adapter_ = route_.server->card().adapter_digest(needs_.model);
  events_ = http::SseParser();
  const Booking::Kind split = prefill_booking_ ? Booking::Kind::kPushed : Booking::Kind::kFetched;
  book(decode_booking_, *route_.server, ticket.is_null() ? Booking::Kind::kWhole : split);
  decode_.emplace(context_, route_.server,
                  with_adapter_header(request_->decode_leg(leg_id_, ticket, resume), *route_.server, needs_.model),
                  http::CallHandlers{.on_head = [this](const http::Response& head) { return on_decode_head(head); },
                                     .on_data = [this](std::string_view bytes) { on_decode_data(bytes); },
                                     .on_done = [this](http::CallResult result) { on_decode_done(std::move(result)); }},
                  LegPurpose{record_, http::LegKind::kDecode});
}

bool Relay::on_decode_head(const http::Response& head) {
  reply_headers_ = transcript_->pass_headers(head.headers);
  if (head.status != 200) return false;
  accepted_ = true;
  if (prefill_) prefill_->on_collected();
  route_.server->remember_prompt(request_->key());
  return head.content_type.starts_with("text/event-stream");
}

void Relay::on_decode_data(std::string_view bytes) {
  const auto self = shared_from_this();
  try {
    for (const std::string& data : events_.feed(bytes)) {
      if (!on_event(data)) return;
    }
  } catch (const std::exception& error) {
    return retry(http::error_response(
                     502, fmt::format("{} sent a bad stream: {}", route_.server->url().to_string(), error.what())),
                 /*interrupted=*/true);
  }
  if (decode_ && route_.server->is_draining()) consider_handover();
}

// A stream that would hold up a drain goes on elsewhere, as after a failure. With nowhere to go, it stays.
void Relay::consider_handover() {
  const Time now = Clock::now();
  if (!draining_since_) draining_since_ = now;
  Instance& server = *route_.server;
  if (now - *draining_since_ < context_.options.handover_delay || !server.handover.expired()) return;
  if (transcript_->tokens() == 0 || transcript_->has_usage() || !transcript_->can_resume()) return;
  Needs needs = needs_;
  needs.context_beyond = server.card().max_model_len - 1;
  if (context_.fleet.candidates(needs).empty()) return;
  log_info("Handing a stream over from {} after {} tokens", server.name(), transcript_->tokens());
  server.handover = handover_ = std::make_shared<const bool>();
  needs_ = std::move(needs);
  attempt();
}

bool Relay::on_event(const std::string& data) {
  if (data == http::kDoneEvent) {
    if (decode_booking_) decode_booking_->on_reply_complete();
    end_stream();
    return false;
  }
  Json chunk = http::parse_reply(data);
  if (const Json& error = member(chunk, "error"); !error.is_null()) {
    const Json& code = member(error, "code");
    on_refusal({.status = code >= 400 && code <= 599 ? code.get<int>() : 500, .body = data});
    return false;
  }
  const int64_t tokens = transcript_->tokens();
  needs_.identity = leg_identity_;
  needs_.adapter = leg_adapter_;
  if (const auto text = transcript_->pass_chunk(std::move(chunk))) write_event(*text);
  record_->streamed_tokens = transcript_->tokens();
  route_.server->remember_conversation(request_->key(), transcript_->take_ticket());
  if (transcript_->tokens() > tokens) {
    if (decode_booking_) decode_booking_->on_token();
    if (std::exchange(handover_, nullptr)) needs_.context_beyond.reset();
    budget_.on_progress();
    needs_.avoid.clear();
    failed_.clear();
  }
  return true;
}

void Relay::on_decode_done(http::CallResult result) {
  if (result.failure == http::CallFailure::kExhausted) {
    drop_legs();
    last_error_ = failure_response(result);
    return wait_for_instance();
  }
  if (result.failed()) {
    return retry(failure_response(result),
                 /*interrupted=*/result.failure != http::CallFailure::kUnreachable);
  }
  result.response.headers = reply_headers_;
  if (result.response.status != 200) return on_refusal(std::move(result.response));
  if (reply_->is_streaming() || result.response.body.empty()) {
    return retry(http::error_response(502, route_.server->url().to_string() + " ended its reply early"),
                 /*interrupted=*/true);
  }
  pass_whole(std::move(result.response));
}

void Relay::pass_whole(http::Response response) {
  if (decode_booking_) decode_booking_->on_reply_complete();
  drop_legs();
  struct Whole {
    Transcript transcript;
    http::Response response;
  };
  const auto whole = std::make_shared<Whole>(Whole{*transcript_, std::move(response)});
  context_.run_json_work(
      whole->response.body.size(), [whole] { whole->transcript.pass_whole(whole->response.body); },
      [whole, weak = weak_from_this()] {
        const auto self = weak.lock();
        if (!self) return;
        self->route_.server->remember_conversation(self->request_->key(), whole->transcript.take_ticket());
        self->reply_->send(std::move(whole->response));
        self->retire();
      });
}

void Relay::on_refusal(http::Response response) {
  const Fleet& fleet = context_.fleet;
  const bool streaming = reply_->is_streaming();
  needs_.avoid.push_back(route_.server);
  if (!streaming && response.status == 404 && !needs_.model.empty() && !fleet.has_model(needs_.model)) {
    return fail_with(std::move(response));
  }
  // What makes a request invalid on one instance does so on all, but for the length of their contexts.
  if (!streaming && response.status == 400) needs_.context_beyond = route_.server->card().max_model_len;
  const bool broke = response.status >= 500 && response.status != 503;
  if (!should_retry({.status = response.status,
                     .stream_began = streaming,
                     .repeated = std::ranges::count(failed_, route_.server) > 0,
                     .other_decode = fleet.has(Role::kDecode, needs_),
                     .other_server = !fleet.candidates(needs_).empty()})) {
    return fail_with(std::move(response));
  }
  if (broke) failed_.push_back(route_.server);
  retry(std::move(response), /*interrupted=*/accepted_ || broke);
}

void Relay::retry(http::Response error, bool interrupted) {
  if (transcript_->has_usage()) return end_stream();
  if (!transcript_->can_resume() || !budget_.spend_retry(interrupted)) return fail_with(std::move(error));
  ++context_.counters.retries;
  if (reply_->is_streaming()) log_info("Resuming a stream after {} tokens", transcript_->tokens());
  last_error_ = std::move(error);
  needs_.avoid.push_back(route_.server);
  attempt();
}

void Relay::fail_with(http::Response error) {
  if (error.status == 429 || error.status >= 500) ++context_.counters.failed_requests;
  if (!reply_->is_streaming()) {
    reply_->send(std::move(error));
    return retire();
  }
  record_->stream_error = error.status;
  const bool well_formed = !member(http::parse_reply(error.body), "error").is_null();
  write_event(well_formed ? error.body : http::error_response(502, "no instance could continue the stream").body);
  end_stream();
}

// The head waits for the first event, so that an error before it still gets its status.
void Relay::write_event(std::string_view data) {
  if (!reply_->is_streaming()) reply_->begin_events(reply_headers_);
  reply_->write_event(data);
}

void Relay::end_stream() {
  write_event(http::kDoneEvent);
  reply_->end();
  retire();
}

void Relay::drop_legs() {
  prefill_booking_.reset();
  decode_booking_.reset();
  draining_since_.reset();
  if (prefill_) std::exchange(prefill_, nullptr)->leave();
  decode_.reset();
  reservation_.reset();
  accepted_ = false;
}

void Relay::retire() {
  drop_legs();
  pause_.cancel();
  context_.jobs.erase(shared_from_this());
}

}  // namespace estafet::router
