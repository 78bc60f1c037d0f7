#include "router/forward.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "router/leg.h"
#include "router/relay/client_request.h"

namespace estafet::router {
namespace {

class Forward final : public Job, public std::enable_shared_from_this<Forward> {
 public:
  Forward(Context& context, const http::Request& request, http::ReplyPtr reply, bool resets_caches)
      : context_(context),
        request_{.method = request.method,
                 .path = request.path,
                 .query = request.query,
                 .headers = passed_headers(request),
                 .body = request.body},
        reply_(std::move(reply)),
        resets_caches_(resets_caches) {
    context_.held_body_bytes += request_.body.size();
  }

  ~Forward() override { context_.held_body_bytes -= request_.body.size(); }

  void start() {
    context_.jobs.insert(shared_from_this());
    reply_->on_client_gone([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->context_.jobs.erase(self);
    });
    try_next(no_instance_response());
  }

 private:
  void try_next(http::Response answer_so_far) {
    const InstancePtr instance = context_.fleet.choose_server({}, tried_);
    if (!instance) return finish(std::move(answer_so_far));
    tried_.push_back(instance);
    leg_.emplace(context_, instance, request_,
                 http::CallHandlers{.on_done = [this](http::CallResult result) { on_done(std::move(result)); }});
  }

  void on_done(http::CallResult result) {
    http::Response response = result.failed() ? failure_response(result) : std::move(result.response);
    std::erase_if(response.headers,
                  [](const auto& header) { return !http::equal_ignoring_case(header.first, "Allow"); });
    const bool was_reset = resets_caches_ && response.status == 200;
    if (was_reset) tried_.back()->forget_prompts();
    if (was_reset || (!resets_caches_ && response.status == 503)) return try_next(std::move(response));
    finish(std::move(response));
  }

  void finish(http::Response response) {
    reply_->send(std::move(response));
    context_.jobs.erase(shared_from_this());
  }

  Context& context_;
  http::Request request_;
  http::ReplyPtr reply_;
  bool resets_caches_;
  std::vector<InstancePtr> tried_;
  std::optional<Leg> leg_;
};

}  // namespace

void forward_to_any(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<Forward>(context, request, std::move(reply), /*resets_caches=*/false)->start();
}

void reset_prefix_caches(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<Forward>(context, request, std::move(reply), /*resets_caches=*/true)->start();
}

}  // namespace estafet::router
