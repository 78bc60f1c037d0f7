#include "cli/commands/client_target.h"

#include <string_view>

#include "cli/flags/environment.h"

namespace estafet {

Flag client_key_flag() {
  return {"api-key", FlagKind::kText, "", "Sent as a bearer token (default: VLLM_API_KEY, or else OPENAI_API_KEY)"};
}

http::Headers bearer_header(const std::string& key) {
  return key.empty() ? http::Headers{} : http::Headers{{"Authorization", "Bearer " + key}};
}

bench::Target find_client_target(const Flags& flags, const std::string& url, const std::string& model,
                                 Duration timeout) {
  const std::string default_key =
      environment_text("VLLM_API_KEY").value_or(environment_text("OPENAI_API_KEY").value_or(""));
  bench::Target target{.url = http::parse_url(url),
                       .model = model,
                       .headers = bearer_header(flags.given("api-key") ? flags.text("api-key") : default_key),
                       .request_timeout = timeout};
  // OpenAI's clients take a base URL that ends so.
  constexpr std::string_view kVersion = "/v1";
  if (target.url.path.ends_with(kVersion)) target.url.path.resize(target.url.path.size() - kVersion.size());
  if (target.model.empty()) target.model = bench::first_served_model(target);
  return target;
}

}  // namespace estafet
