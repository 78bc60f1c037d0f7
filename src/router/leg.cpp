#include "router/leg.h"

#include <utility>

#include "http/error_response.h"

namespace estafet::router {

Leg::Leg(Context& context, InstancePtr instance, http::Request request, http::CallHandlers handlers, LegPurpose purpose)
    : context_(context),
      claim_(std::move(instance)),
      recorder_(std::move(purpose), context.counters, *claim_.instance(), request),
      on_done_(std::move(handlers.on_done)),
      deadline_(context.loop) {
  context_.legs.insert(this);
  handlers.on_head = [this, on_head = std::move(handlers.on_head)](const http::Response& head) {
    recorder_.on_head(head);
    return on_head && on_head(head);
  };
  handlers.on_data = [this, on_data = std::move(handlers.on_data)](std::string_view bytes) {
    claim_.instance()->on_heard();
    on_data(bytes);
  };
  handlers.on_done = [this](http::CallResult result) { finish(std::move(result)); };
  if (const std::string& identity = claim_.instance()->card().identity; !identity.empty()) {
    request.headers.emplace_back(http::kIdentityHeader, identity);
  }
  call_ = http::Call(context.loop, claim_.instance()->url(), request, std::move(handlers));
}

Leg::~Leg() { context_.legs.erase(this); }

void Leg::give_up_after(Duration delay) {
  if (!call_.is_running()) return;
  deadline_.start(delay, [this] {
    call_.cancel();
    finish({.failure = http::CallFailure::kTimeout,
            .error = instance()->url().endpoint.to_string() + " stopped answering"});
  });
}

void Leg::finish(http::CallResult result) {
  using enum http::CallFailure;
  deadline_.cancel();
  recorder_.on_done(result);
  const bool cut = result.failure == kUnreachable || result.failure == kBroken;
  if (cut) context_.monitor.set_health(*instance(), Health::kDown, result.error);
  if (cut || result.response.status >= 500 || result.response.status == 404) context_.monitor.check_now(*instance());
  if (result.failure == kExhausted) context_.monitor.on_exhausted(result);
  std::exchange(on_done_, nullptr)(std::move(result));
}

http::Request with_adapter_header(http::Request request, const Instance& instance, const std::string& model) {
  const std::string digest = instance.card().adapter_digest(model);
  if (!digest.empty()) request.headers.emplace_back(http::kAdapterHeader, digest);
  return request;
}

http::Response failure_response(const http::CallResult& result) {
  if (result.failure == http::CallFailure::kExhausted) {
    return http::error_response(503, "the router is out of file descriptors; retry later, or raise its `ulimit -n`");
  }
  return http::error_response(503, "an instance failed: " + result.error);
}

http::Response no_instance_response() { return http::error_response(503, "no instance is up; see GET /instances"); }

}  // namespace estafet::router
