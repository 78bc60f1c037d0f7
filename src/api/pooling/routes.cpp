#include "api/pooling/routes.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "http/api_routes.h"
#include "http/message.h"
#include "http/request_headers.h"
#include "http/request_record.h"

namespace estafet::api {
namespace {

PoolingDialect dialect_of(std::string_view path) {
  if (path.ends_with("/embeddings")) return {"embd-", read_embeddings_call};
  if (path.ends_with("/classify")) return {"classify-", read_classify_call};
  if (path.ends_with("/score")) return {"score-", read_score_call};
  ESTAFET_CHECK(path.ends_with("/rerank"));
  return {"rerank-", read_rerank_call};
}

// Replies with more numbers are written one at a time.
constexpr size_t kMostValuesOfSmallReply = size_t{1} << 16U;

}  // namespace

// One request, from its bytes to those of its reply. Only one thread at a time works on it.
struct PoolingRoutes::Exchange {
  void read(const PoolingDialect& dialect, const ServedModel& model) {
    const Json json = parse_json(std::exchange(body, {}), "the request body");
    const Field fields(json);
    model.check_name(fields);
    if (!model.options.pooling) model.refuse_route();
    if (const auto id = fields.find("request_id"); id && !request_id && !id->text().empty()) {
      request_id = id->text(http::kMaxRequestIdBytes);
    }
    http::check_request_id(request_id);
    if (const auto field = fields.find("priority")) priority = field->integer(std::numeric_limits<int>::min());
    call = dialect.read(fields, model);
    heading = {.id = fmt::format("{}{}", dialect.id_prefix, request_id ? *request_id : random_hex(32)),
               .model = model.name(),
               .created = std::time(nullptr)};
    for (const PoolingInput& input : call.inputs) heading.prompt_tokens += count_of(input.tokens);
  }

  void write() {
    if (!result.failure.empty()) fail(ErrorKind::kUnavailable, "{}", result.failure);
    if (!std::ranges::all_of(result.values, [](float value) { return std::isfinite(value); })) {
      fail(ErrorKind::kInternal, "the model gave a value that is not finite; check its weights");
    }
    body = call.write(heading, result.values);
  }

  http::ReplyPtr reply;
  std::string body;  // the request's, and in the end the reply's
  std::optional<std::string> request_id;
  int priority = 0;
  PoolingCall call;
  ReplyHeading heading;
  RequestId engine_id = 0;
  PoolingResult result;
};

PoolingRoutes::PoolingRoutes(GenerationContext& context, std::shared_ptr<const ServedModel> model, const bool& draining,
                             http::RouteTable& table)
    : context_(context),
      model_(std::move(model)),
      engine_(dynamic_cast<PoolingEngine*>(&context.engine)),
      draining_(draining) {
  ESTAFET_CHECK((engine_ != nullptr) == model_->options.pooling.has_value());
  for (const std::string_view path : http::kPoolingPaths) {
    table.add("POST", path, std::bind_front(&PoolingRoutes::accept, this, dialect_of(path)));
  }
}

PoolingRoutes::~PoolingRoutes() {
  for (const ExchangePtr& exchange : exchanges_) {
    if (exchange->engine_id != 0) context_.engine.abort(exchange->engine_id);
  }
}

void PoolingRoutes::accept(const PoolingDialect& dialect, http::Request request, http::ReplyPtr reply) {
  if (draining_) {
    reply->send(http::error_response(503, "the server is shutting down; send the request to another instance"));
    return;
  }
  const auto exchange = std::make_shared<Exchange>(Exchange{.reply = std::move(reply),
                                                            .body = std::move(request.body),
                                                            .request_id = http::find_request_id(request.headers)});
  exchanges_.insert(exchange);
  context_.background.read_body(
      exchange->body.size(), [exchange, dialect, model = model_] { exchange->read(dialect, *model); },
      [this, exchange](const std::exception* error) {
        if (error != nullptr || !exchange->reply->is_open()) return answer(exchange, error);
        submit(exchange);
      });
}

// The engine's callback has only a weak pointer, since a reply must not be destroyed on the engine's thread.
void PoolingRoutes::submit(const ExchangePtr& exchange) {
  const std::weak_ptr<Exchange> weak = exchange;
  const auto on_result = [this, weak, &loop = context_.loop](PoolingResult result) {
    loop.post([this, weak, result = std::move(result)]() mutable {
      const ExchangePtr wanted = weak.lock();
      if (!wanted) return;
      wanted->result = std::move(result);
      write(wanted);
    });
  };
  try {
    exchange->engine_id = engine_->submit_inputs({std::move(exchange->call.inputs), exchange->priority}, on_result);
  } catch (const Error& error) {
    return answer(exchange, &error);
  }
  exchange->reply->on_client_gone([this, weak] {
    const ExchangePtr gone = weak.lock();
    if (!gone) return;
    context_.engine.abort(gone->engine_id);
    exchanges_.erase(gone);
  });
}

void PoolingRoutes::write(const ExchangePtr& exchange) {
  const bool small = exchange->result.values.size() <= kMostValuesOfSmallReply;
  context_.background.run(
      small ? Background::Kind::kSmall : Background::Kind::kMedium, [exchange] { exchange->write(); },
      [this, exchange](const std::exception* error) { answer(exchange, error); });
}

void PoolingRoutes::answer(const ExchangePtr& exchange, const std::exception* error) {
  exchanges_.erase(exchange);
  if (error == nullptr) {
    const http::RecordPtr record = exchange->reply->record();
    record->model = exchange->heading.model;
    record->work = http::Work{.phases = {.queue = exchange->result.queued, .prefill = exchange->result.computing},
                              .tokens = {.prompt = exchange->heading.prompt_tokens}};
  }
  exchange->reply->send(error != nullptr ? http::error_response(*error)
                                         : http::Response{.body = std::move(exchange->body)});
}

}  // namespace estafet::api
