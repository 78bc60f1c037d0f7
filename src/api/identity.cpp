#include "api/identity.h"

#include "base/hash.h"
#include "base/json.h"
#include "images/reader.h"

namespace estafet::api {
namespace {

Json describe_vocabulary(const Tokenizer& tokenizer, int vocabulary_size) {
  uint64_t digest = 0;
  for (TokenId token = 0; token < vocabulary_size; ++token) {
    const std::string_view bytes = tokenizer.token_bytes(token);
    digest = checksum(bytes.data(), bytes.size(), digest);
  }
  return {digest, tokenizer.prefix_tokens(), tokenizer.suffix_tokens()};
}

}  // namespace

std::string identity_of(const ServedModel& model) {
  const ApiOptions& options = model.options;
  const SamplingDefaults& defaults = options.sampling;
  const Json parts = {options.kv_identity,
                      model.tokenizer ? describe_vocabulary(*model.tokenizer, options.vocabulary_size) : Json(),
                      model.chat_template.source(),
                      model.chat_template.source(/*for_tools=*/true),
                      options.default_chat_template_kwargs,
                      options.trust_request_control_tokens,
                      options.hide_tools_if_unused,
                      options.end_tokens,
                      {defaults.temperature, defaults.top_k, defaults.top_p, defaults.min_p,
                       defaults.repetition_penalty, defaults.presence_penalty, defaults.frequency_penalty,
                       defaults.skip_special_tokens, defaults.max_tokens.value_or(-1)}};
  const std::string of_images =
      options.images ? options.images->tower_identity() + options.images->processor().describe() : "";
  return to_hex(sha256(dump_json(parts) + of_images));
}

}  // namespace estafet::api
