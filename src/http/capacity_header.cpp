#include "http/capacity_header.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/json.h"
#include "http/local_call.h"
#include "http/model_card.h"

namespace estafet::http {
namespace {

constexpr const char* kCapacityHeader = "X-Estafet-Capacity";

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

Handler with_capacity_header(Handler handler, std::function<Capacity()> capacity) {
  return [handler = std::move(handler), capacity = std::move(capacity)](Request request, ReplyPtr reply) {
    if (request.path != "/health" || request.header("Accept") != kModelCardType) {
      return handler(std::move(request), std::move(reply));
    }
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
