#include "http/model_card.h"

#include <algorithm>
#include <utility>

#include "base/json.h"
#include "http/error_response.h"
#include "http/local_call.h"

namespace estafet::http {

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
    if (request.path != "/health" || request.header("Accept") != kModelCardType) {
      return handler(std::move(request), std::move(reply));
    }
    const Response health = ask_handler(handler, std::move(request));
    reply->send(health.status == 200 ? shown() : health);
  };
}

}  // namespace estafet::http
