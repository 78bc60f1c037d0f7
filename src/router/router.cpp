#include "router/router.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/hash.h"
#include "http/api_routes.h"
#include "http/message.h"
#include "http/request_headers.h"
#include "router/admin.h"
#include "router/context.h"
#include "router/fleet/discovery.h"
#include "router/forward.h"
#include "router/leg.h"
#include "router/relay/relay.h"
#include "translation/translator.h"

namespace estafet::router {
namespace {

// A body is kept until its request ends, in case it has to be sent again. Answers 429 if there is no room for it.
bool admit(const Context& context, const http::Request& request, http::Reply& reply) {
  constexpr size_t kAlwaysAdmittedBytes = size_t{64} << 10U;
  constexpr size_t kMaxHeldBodyBytes = size_t{512} << 20U;
  const size_t bytes = request.body.size();
  if (bytes <= kAlwaysAdmittedBytes || context.held_body_bytes + bytes <= kMaxHeldBodyBytes) return true;
  reply.send(http::error_response(429, "the router holds too many large requests; retry later"));
  return false;
}

// An instance with several keys has a cache scope for each, even if the router has no key. The guesses must follow
// that.
std::string cache_scope_on_instances(const Fleet& fleet, const http::Request& request) {
  const std::string_view scope = http::find_cache_scope(request.headers);
  const auto separates = [](const InstancePtr& instance) { return instance->card().separates_keys; };
  if (std::ranges::none_of(fleet.members(), separates)) return std::string(scope);
  return http::cache_scope_of_key(http::find_bearer_token(request.headers), scope);
}

http::Handler forwarding(Context& context, void (*forward)(Context&, const http::Request&, http::ReplyPtr)) {
  return [&context, forward](const http::Request& request, http::ReplyPtr reply) {
    if (admit(context, request, *reply)) forward(context, request, std::move(reply));
  };
}

}  // namespace

Router::Router(http::EventLoop& loop, const Options& options)
    : context_(std::make_unique<Context>(loop, options)),
      seed_counter_(options.seed ? mix64(*options.seed) : random_uint64()) {
  Context& context = *context_;
  // Nothing else is passed on: an unknown route might act on a client's kv_transfer_params.
  for (const std::string_view path : http::kGenerationPaths) {
    routes_.add("POST", path, std::bind_front(&Router::generate, this));
  }
  const http::Handler forward = forwarding(context, forward_to_any);
  for (const char* path : {"/v1/messages/count_tokens", "/tokenize", "/detokenize"}) routes_.add("POST", path, forward);
  for (const char* path :
       {"/v1/completions/render", "/v1/chat/completions/render", "/v1/responses/render", "/v1/messages/render"}) {
    routes_.add("POST", path, forward);
  }
  for (const char* path : {"/tokenizer_info", "/version"}) routes_.add("GET", path, forward);
  for (const std::string_view path : http::kPoolingPaths) {
    routes_.add("POST", path, forwarding(context, forward_to_pooling));
  }
  for (const std::string_view path : {http::kLoadAdapterPath, http::kUnloadAdapterPath}) {
    routes_.add("POST", path, http::guard_adapter_change(forwarding(context, change_adapters)));
  }
  routes_.add("GET", "/v1/models", forwarding(context, list_models));
  routes_.add("POST", "/reset_prefix_cache", forwarding(context, reset_prefix_caches));

  routes_.add_answer("GET", "/health", [this] { return health(); });
  for (const char* method : {"GET", "POST"}) routes_.add_answer(method, "/ping", [this] { return health(); });
  routes_.add_answer("GET", "/load",
                     [&context] { return http::json_response({{"server_load", context.running_requests}}); });
  add_metrics_routes(routes_, context);
  for (const char* method : {"GET", "POST", "DELETE"}) {
    routes_.add(method, "/instances", [&context](const http::Request& request, const http::ReplyPtr& reply) {
      reply->send(handle_instances(context, request));
    });
  }
}

Router::~Router() = default;

void Router::generate(http::Request request, http::ReplyPtr reply) {
  const auto translator = translation::translator_for(request.path);
  if (translator) reply = translated_reply(translator, std::move(reply));
  if (!admit(*context_, request, *reply)) return;
  const auto relay = std::make_shared<Relay>(*context_, std::move(reply), request.body.size());
  std::string scope = cache_scope_on_instances(context_->fleet, request);
  relay->start(std::move(request), mix64(seed_counter_++), translator, std::move(scope));
}

http::Response Router::health() const {
  if (starting_) return http::error_response(503, "the instances are still starting");
  // Requests wait for an instance that is being replaced.
  if (!context_->fleet.can_serve() && !context_->fleet.is_replacing()) return no_instance_response();
  return {.content_type = "text/plain"};
}

void Router::add_instance(const http::Url& url, Role role) { context_->add_instance(url, role); }

void Router::watch(InstancePtr instance) { context_->monitor.watch(std::move(instance)); }

Fleet& Router::fleet() { return context_->fleet; }

void Router::on_instance_lost(std::function<void(const http::Url&)> callback) {
  context_->on_lost = std::move(callback);
}

int Router::start_discovery(const Endpoint& address) {
  discovery_ = std::make_unique<Discovery>(*context_, address);
  return discovery_->port();
}

bool Router::is_idle() const { return context_->jobs.empty(); }

}  // namespace estafet::router
