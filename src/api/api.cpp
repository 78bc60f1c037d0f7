#include "api/api.h"

#include <ctime>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "api/adapters.h"
#include "api/background.h"
#include "api/generation.h"
#include "api/intake.h"
#include "api/pooling/routes.h"
#include "api/reply/written_list.h"
#include "api/served_model.h"
#include "api/token_routes.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/version.h"
#include "http/message.h"
#include "http/request_headers.h"
#include "http/routes.h"
#include "translation/translator.h"

namespace estafet {

using http::json_response;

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
    add_conversion("/v1/completions/render", api::render_completions);
    add_conversion("/v1/chat/completions/render", api::render_chat);
    add_conversion("/v1/responses/render", api::render_responses);
    add_conversion("/v1/messages/render", api::render_messages);
    add_conversion("/tokenize", api::tokenize);
    add_conversion("/detokenize", api::detokenize);
    api::add_adapter_routes(table_, options.adapters, adapter_loads_);
    table_.add_answer("GET", "/v1/models", [this] { return json_response(models()); });
    table_.add_answer("GET", "/health", [this] { return health(); });
    for (const char* method : {"GET", "POST"}) table_.add_answer(method, "/ping", [this] { return health(); });
    table_.add_answer("GET", "/load", [this] { return json_response({{"server_load", active_requests()}}); });
    table_.add_answer("GET", "/version", [] { return json_response({{"version", version()}}); });
    table_.add_answer("GET", "/metrics", [this] { return scrape(); });
    if (options.tokenizer_info_endpoint) {
      table_.add_answer("GET", "/tokenizer_info", [this] { return json_response(api::tokenizer_info(*model_)); });
    }
    if (options.dev_mode) table_.add_answer("POST", "/reset_prefix_cache", [this] { return reset_prefix_cache(); });
  }

  ~Routes() {
    for (const auto& generation : std::exchange(context_.running, {})) generation->cancel();
  }

  void handle(http::Request request, const http::ReplyPtr& reply) const { table_.dispatch(std::move(request), reply); }
  const api::ServedModel& model() const { return *model_; }
  void begin_drain() { draining_ = true; }
  int active_requests() const { return being_read_ + count_of(context_.running) + pooling_.active_requests(); }

 private:
  // A route that answers from its body alone, without the engine.
  using Conversion = Json (*)(const api::Field& body, const api::ServedModel& model);

  void add_generation(std::string_view path, const api::Dialect& dialect) {
    table_.add("POST", path, [this, &dialect](http::Request request, http::ReplyPtr reply) {
      generate(dialect, std::move(request), std::move(reply));
    });
  }

  void add_conversion(std::string_view path, Conversion conversion) {
    table_.add("POST", path, [this, conversion](http::Request request, const http::ReplyPtr& reply) {
      convert(conversion, std::move(request.body), reply);
    });
  }

  void generate(const api::Dialect& dialect, http::Request request, http::ReplyPtr reply) {
    const auto translator = translation::translator_for(request.path);
    if (translator) reply = translated_reply(translator, std::move(reply));
    const auto intake =
        std::make_shared<api::Intake>(api::Intake{.dialect = dialect,
                                                  .translator = translator,
                                                  .body = std::move(request.body),
                                                  .request_id = http::find_request_id(request.headers),
                                                  .pinned_rank = http::find_pinned_rank(request.headers),
                                                  .cache_scope = std::string(http::find_cache_scope(request.headers)),
                                                  .draining = draining_});
    intake->adapter_digest = http::find_header(request.headers, http::kAdapterHeader).value_or("");
    ++being_read_;
    context_.background.read_body(
        intake->body.size(), [intake, model = model_] { intake->read(model); },
        [this, intake, reply](const std::exception* error) { on_read(intake, reply, error); });
  }

  // Runs after each stage of reading: the body, then any images, then any grammar.
  void on_read(const std::shared_ptr<api::Intake>& intake, const http::ReplyPtr& reply, const std::exception* error) {
    const bool wanted = error == nullptr && reply->is_open();
    const auto read_on = [this, intake, reply](const std::exception* failure) { on_read(intake, reply, failure); };
    if (wanted && intake->body_with_images) {
      const auto read_images = std::bind_front(&api::Intake::read_images, intake);
      return reply->on_client_gone(image_threads_.start(intake->body_bytes, read_images, read_on));
    }
    if (wanted && intake->needs_compiling()) {
      const auto compile = std::bind_front(&api::Intake::compile, intake);
      return reply->on_client_gone(grammar_threads_.start(/*held_bytes=*/0, compile, read_on));
    }
    --being_read_;
    if (wanted) return std::make_shared<api::Generation>(context_, std::move(*intake), reply)->start();
    intake->request->transfer.decline(context_.engine, intake->prompt_count);
    if (error != nullptr) reply->send(http::error_response(*error));
  }

  void convert(Conversion conversion, std::string body, const http::ReplyPtr& reply) {
    const auto text = std::make_shared<std::string>(std::move(body));
    const auto with_images = std::make_shared<Json>();
    const auto run = [conversion, text, model = model_](const Json& json) {
      *text = api::dump_with_lists(conversion(api::Field(json), *model));
    };
    const auto answer = [text, reply](const std::exception* error) {
      reply->send(error != nullptr ? http::error_response(*error) : http::Response{.body = std::move(*text)});
    };
    context_.background.read_body(
        text->size(),
        [run, text, with_images, model = model_] {
          Json json = parse_json(*text, "the request body");
          if (!api::has_images_to_read(json, *model)) return run(json);
          *with_images = std::move(json);
        },
        [this, run, answer, text, with_images](const std::exception* error) {
          if (with_images->is_null()) return answer(error);
          image_threads_.start(
              text->size(), [run, with_images](const std::atomic<bool>& /*abandoned*/) { run(*with_images); }, answer);
        });
  }

  Json models() const {
    const ApiOptions& options = model_->options;
    Json entries = Json::array();
    for (const std::string& name : options.served_names) {
      entries.push_back(api::model_entry(name, started_, options.model_root, nullptr, options.max_model_len));
    }
    if (options.adapters) options.adapters->list_in(entries);
    return {{"object", "list"}, {"data", std::move(entries)}};
  }

  http::Response health() const {
    if (draining_) return http::error_response(503, "the server is shutting down");
    const std::string failure = context_.engine.status().failure;
    return failure.empty() ? http::Response{.content_type = "text/plain"} : http::error_response(503, failure);
  }

  http::Response scrape() const {
    return http::metrics_response(context_.metrics.render(context_.engine.rank_statuses()));
  }

  http::Response reset_prefix_cache() const {
    context_.engine.reset_prefix_cache();
    return json_response({{"success", true}});
  }

  std::shared_ptr<const api::ServedModel> model_;
  api::GenerationContext context_;
  api::ThreadPerJob grammar_threads_{context_.loop, "too many grammars are being compiled; retry later"};
  api::ThreadPerJob image_threads_{context_.loop, "too many requests with images are being read; retry later"};
  api::Background adapter_loads_{context_.loop};
  http::RouteTable table_;
  std::time_t started_ = std::time(nullptr);
  bool draining_ = false;
  int being_read_ = 0;
  api::PoolingRoutes pooling_{context_, model_, draining_, table_};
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

http::ModelCard Api::card() const {
  const api::ServedModel& model = routes_->model();
  const ApiOptions& options = model.options;
  return {.names = options.served_names,
          .weights = options.kv_identity,
          .identity = model.identity(),
          .max_model_len = options.max_model_len,
          .pools = options.pooling.has_value()};
}

http::AdapterDigests Api::adapter_digests() const {
  const std::shared_ptr<api::Adapters>& adapters = routes_->model().options.adapters;
  return adapters ? adapters->digests() : http::AdapterDigests();
}

void Api::begin_drain() { routes_->begin_drain(); }

int Api::active_requests() const { return routes_->active_requests(); }

}  // namespace estafet
