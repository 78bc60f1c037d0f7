#include "api/api.h"

#include <fmt/format.h>

#include <ctime>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/generation.h"
#include "api/intake.h"
#include "api/request_id.h"
#include "api/request_limits.h"
#include "api/served_model.h"
#include "api/token_routes.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/version.h"
#include "http/error_response.h"
#include "http/rank_header.h"
#include "translation/translated_reply.h"

namespace estafet {

using api::Background;

class Api::Routes {
 public:
  Routes(http::EventLoop& loop, Engine& engine, Metrics& metrics, api::ServedModel model)
      : model_(std::make_shared<const api::ServedModel>(std::move(model))),
        context_{.loop = loop, .engine = engine, .metrics = metrics} {
    const ApiOptions& options = model_->options;
    context_.seed_counter = options.seed ? mix64(*options.seed) : random_uint64();

    add_generation("/v1/completions", api::completions_dialect());
    add_generation("/v1/chat/completions", api::chat_dialect());
    add_generation("/v1/responses", api::chat_dialect());
    add_generation("/v1/messages", api::chat_dialect());
    add_conversion("/v1/messages/count_tokens", api::count_message_tokens);
    add_conversion("/tokenize", api::tokenize);
    add_conversion("/detokenize", api::detokenize);
    add("GET", "/v1/models", [this] { return json_response(models()); });
    add("GET", "/health", [this] { return health(); });
    add("GET", "/ping", [this] { return health(); });
    add("POST", "/ping", [this] { return health(); });
    add("GET", "/load", [this] { return json_response({{"server_load", active_requests()}}); });
    add("GET", "/version", [] { return json_response({{"version", version()}}); });
    add("GET", "/metrics", [this] { return scrape(); });
    if (options.tokenizer_info_endpoint) {
      add("GET", "/tokenizer_info", [this] { return json_response(api::tokenizer_info(*model_)); });
    }
    if (options.dev_mode) add("POST", "/reset_prefix_cache", [this] { return reset_prefix_cache(); });
  }

  ~Routes() {
    for (const auto& generation : std::exchange(context_.running, {})) generation->cancel();
  }

  void handle(http::Request request, const http::ReplyPtr& reply) {
    try {
      dispatch(request, reply);
    } catch (const std::exception& error) {
      reply->send(http::error_response(error));
    }
  }

  void begin_drain() { draining_ = true; }
  int active_requests() const { return being_read_ + count_of(context_.running); }

 private:
  struct Route {
    std::string_view method;
    std::string_view path;
    std::function<void(http::Request&, const http::ReplyPtr&)> handler;
  };
  using Conversion = Json (*)(const api::Field& body, const api::ServedModel& model);

  static http::Response json_response(const Json& body) { return {.body = dump_json(body)}; }

  void add(std::string_view method, std::string_view path, std::function<http::Response()> answer) {
    table_.push_back({method, path, [answer = std::move(answer)](auto&, auto& reply) { reply->send(answer()); }});
  }

  void add_generation(std::string_view path, const api::Dialect& dialect) {
    table_.push_back({"POST", path, [this, &dialect, path](auto& request, auto& reply) {
                        const auto translator = translation::translator_for(path);
                        generate(dialect, translator, request,
                                 translator ? translated_reply(translator, reply) : reply);
                      }});
  }

  void add_conversion(std::string_view path, Conversion conversion) {
    table_.push_back(
        {"POST", path, [this, conversion](auto& request, auto& reply) { convert(conversion, request, reply); }});
  }

  void dispatch(http::Request& request, const http::ReplyPtr& reply) {
    std::string_view path = request.path;
    if (path.ends_with('/')) path.remove_suffix(1);
    std::string allowed;
    for (const Route& route : table_) {
      if (route.path != path) continue;
      if (route.method == request.method) {
        route.handler(request, reply);
        return;
      }
      allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", route.method);
    }
    if (allowed.empty()) fail(ErrorKind::kNotFound, "there is no route {}", api::quote(request.path));
    http::Response response = http::error_response(405, fmt::format("{} takes only {}", path, allowed));
    response.headers.emplace_back("Allow", allowed);
    reply->send(std::move(response));
  }

  void generate(const api::Dialect& dialect, const std::shared_ptr<translation::Translator>& translator,
                http::Request& request, const http::ReplyPtr& reply) {
    const auto intake =
        std::make_shared<api::Intake>(api::Intake{.dialect = dialect,
                                                  .translator = translator,
                                                  .body = std::move(request.body),
                                                  .request_id = api::find_request_id(request),
                                                  .pinned_rank = http::find_pinned_rank(request.headers),
                                                  .draining = draining_});
    read_in_background(
        intake->body.size(), [intake, model = model_] { intake->read(model); },
        [this, intake, reply](const std::exception* error) { on_read(intake, reply, error); });
    ++being_read_;
  }

  void on_read(const std::shared_ptr<api::Intake>& intake, const http::ReplyPtr& reply, const std::exception* error) {
    const bool wanted = error == nullptr && reply->is_open();
    if (wanted && intake->needs_compiling()) return compile(intake, reply);
    --being_read_;
    if (wanted) return std::make_shared<api::Generation>(context_, std::move(*intake), reply)->start();
    intake->request->transfer.decline(context_.engine, intake->prompt_count);
    if (error != nullptr) reply->send(http::error_response(*error));
  }

  void compile(const std::shared_ptr<api::Intake>& intake, const http::ReplyPtr& reply) {
    if (context_.background.waiting_grammars() >= api::kMaxWaitingGrammars) {
      const Error full(ErrorKind::kOverloaded, "too many grammars are waiting to be compiled; retry later");
      return on_read(intake, reply, &full);
    }
    context_.background.run(
        Background::Size::kGrammar, [intake] { intake->compile(); },
        [this, intake, reply](const std::exception* error) { on_read(intake, reply, error); });
  }

  void convert(Conversion conversion, http::Request& request, const http::ReplyPtr& reply) {
    const auto text = std::make_shared<std::string>(std::move(request.body));
    read_in_background(
        text->size(),
        [conversion, text, model = model_] {
          const Json body = parse_json(*text, "the request body");
          *text = dump_json(conversion(api::Field(body), *model));
        },
        [text, reply](const std::exception* error) {
          reply->send(error != nullptr ? http::error_response(*error) : http::Response{.body = std::move(*text)});
        });
  }

  void read_in_background(size_t body_bytes, http::Task work, Background::Done done) {
    constexpr size_t kLargestSmallBody = size_t{64} << 10U;
    const bool large = body_bytes > kLargestSmallBody;
    if (large && backlog_bytes_ + body_bytes > api::kMaxBacklogBytes) {
      fail(ErrorKind::kOverloaded, "too many large requests are waiting to be read; retry later");
    }
    backlog_bytes_ += body_bytes;
    context_.background.run(large ? Background::Size::kLarge : Background::Size::kSmall, std::move(work),
                            [this, body_bytes, done = std::move(done)](const std::exception* error) {
                              backlog_bytes_ -= body_bytes;
                              done(error);
                            });
  }

  Json models() const {
    const ApiOptions& options = model_->options;
    Json cards = Json::array();
    for (const std::string& name : options.served_names) {
      cards.push_back({{"id", name},
                       {"object", "model"},
                       {"created", started_},
                       {"owned_by", "estafet"},
                       {"root", options.model_root},
                       {"parent", nullptr},
                       {"max_model_len", options.max_model_len},
                       {"permission", Json::array()}});
    }
    return {{"object", "list"}, {"data", std::move(cards)}};
  }

  http::Response health() const {
    if (draining_) return http::error_response(503, "the server is shutting down");
    const std::string failure = context_.engine.status().failure;
    return failure.empty() ? http::Response{.content_type = "text/plain"} : http::error_response(503, failure);
  }

  http::Response scrape() const {
    return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
            .body = context_.metrics.render(context_.engine.rank_statuses())};
  }

  http::Response reset_prefix_cache() const {
    context_.engine.reset_prefix_cache();
    return json_response({{"success", true}});
  }

  std::shared_ptr<const api::ServedModel> model_;
  api::GenerationContext context_;
  std::vector<Route> table_;
  std::time_t started_ = std::time(nullptr);
  bool draining_ = false;
  int being_read_ = 0;
  size_t backlog_bytes_ = 0;
};

Api::Api(http::EventLoop& loop, Engine& engine, Metrics& metrics, ApiOptions options,
         std::optional<Tokenizer> tokenizer, ChatTemplate chat_template) {
  ESTAFET_CHECK(!options.served_names.empty());
  const Json kwargs = parse_json(options.default_chat_template_kwargs, "--default-chat-template-kwargs");
  if (!kwargs.is_object()) fail(ErrorKind::kInvalid, "--default-chat-template-kwargs must be a JSON object");
  // An end id that the model cannot produce ends nothing, and the sampler must not be given one.
  std::erase_if(options.end_tokens, [&](TokenId token) { return token < 0 || token >= options.vocabulary_size; });
  routes_ = std::make_unique<Routes>(
      loop, engine, metrics, api::ServedModel{std::move(options), std::move(tokenizer), std::move(chat_template)});
}

Api::~Api() = default;

void Api::handle(http::Request request, const http::ReplyPtr& reply) { routes_->handle(std::move(request), reply); }

void Api::begin_drain() { routes_->begin_drain(); }

int Api::active_requests() const { return routes_->active_requests(); }

}  // namespace estafet
