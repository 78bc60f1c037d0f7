#include "http/model_card.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/json.h"
#include "http/handler.h"
#include "http/message.h"

namespace estafet::http {
namespace {

constexpr const char* kCapacityHeader = "X-Estafet-Capacity";

bool asks_for_card(const Request& request) {
  return request.path == "/health" && request.header("Accept") == kModelCardType;
}

std::string capacity_text(const Capacity& capacity) {
  Json text = {{"on_gpu", capacity.on_gpu},
               {"transfers", capacity.transfers},
               {"step_tokens", capacity.step_tokens},
               {"max_streams", capacity.max_streams},
               {"cache_tokens", capacity.cache_tokens}};
  if (const auto& costs = capacity.costs) {
    text["costs"] = {costs->step, costs->stream, costs->context_token, costs->prompt_token, costs->attended_token};
  }
  return dump_json(text);
}

}  // namespace

bool ModelCard::may_serve(std::string_view name) const {
  return names.empty() || std::ranges::find(names, name) != names.end();
}

std::string ModelCard::adapter_digest(const std::string& name) const {
  const auto found = adapters.find(name);
  return found != adapters.end() ? found->second : std::string();
}

ModelCard read_model_card(std::string_view body) {
  if (body.empty()) return {};
  try {
    const Json card = parse_json(body, "the model card");
    if (!card.at("max_model_len").is_number_integer()) return {};
    return {.names = card.at("names").get<std::vector<std::string>>(),
            .weights = card.at("weights").get<std::string>(),
            .identity = card.at("identity").get<std::string>(),
            .max_model_len = card.at("max_model_len").get<int>(),
            .separates_keys = card.at("separates_keys").get<bool>(),
            .adapters = card.value("adapters", AdapterDigests()),
            .pools = card.value("pools", false)};
  } catch (const std::exception&) {
    return {};
  }
}

Handler with_model_card(Handler handler, const ModelCard& card, std::function<AdapterDigests()> adapters) {
  const auto shown = [card, adapters = std::move(adapters)] {
    return Response{.content_type = kModelCardType,
                    .body = dump_json({{"names", card.names},
                                       {"weights", card.weights},
                                       {"identity", card.identity},
                                       {"max_model_len", card.max_model_len},
                                       {"separates_keys", card.separates_keys},
                                       {"pools", card.pools},
                                       {"adapters", adapters ? adapters() : card.adapters}})};
  };
  return [handler = std::move(handler), identity = card.identity, shown](Request request, ReplyPtr reply) {
    if (request.header(kIdentityHeader).value_or(identity) != identity) {
      return reply->send(error_response(503, "this instance has another model than the request is meant for"));
    }
    if (!asks_for_card(request)) return handler(std::move(request), std::move(reply));
    const Response health = ask_handler(handler, std::move(request));
    reply->send(health.status == 200 ? shown() : health);
  };
}

Handler with_capacity_header(Handler handler, std::function<Capacity()> capacity) {
  return [handler = std::move(handler), capacity = std::move(capacity)](Request request, ReplyPtr reply) {
    if (!asks_for_card(request)) return handler(std::move(request), std::move(reply));
    Response health = ask_handler(handler, std::move(request));
    health.headers.emplace_back(kCapacityHeader, capacity_text(capacity()));
    reply->send(std::move(health));
  };
}

std::optional<Capacity> read_capacity_header(const Headers& headers) {
  const std::optional<std::string_view> header = find_header(headers, kCapacityHeader);
  if (!header) return std::nullopt;
  try {
    const Json text = parse_json(*header, kCapacityHeader);
    Capacity capacity{.on_gpu = text.at("on_gpu").get<bool>(),
                      .transfers = text.at("transfers").get<bool>(),
                      .step_tokens = std::max(text.at("step_tokens").get<int>(), 1),
                      .max_streams = std::max(text.at("max_streams").get<int>(), 1),
                      .cache_tokens = std::max<int64_t>(text.at("cache_tokens").get<int64_t>(), 1)};
    if (!text.contains("costs")) return capacity;
    const auto costs = text.at("costs").get<std::array<double, 5>>();
    if (std::ranges::all_of(costs, [](double cost) { return cost > 1e-30 && cost < 1e6; })) {
      capacity.costs = {costs[0], costs[1], costs[2], costs[3], costs[4]};
    }
    return capacity;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace estafet::http
