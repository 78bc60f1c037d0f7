#include "api/request/missing_features.h"

#include <optional>

#include "base/json.h"

namespace estafet::api {

void refuse_missing_features(const Field& body, int choices) {
  for (const char* name : {"suffix", "prompt_embeds", "logits_processors", "logprob_token_ids", "functions", "audio",
                           "vllm_xargs", "ec_transfer_params"}) {
    const std::optional<Field> field = body.find(name);
    if (field && !field->json().empty() && !is_empty_text(field->json())) field->refuse("is not supported");
  }
  for (const char* name : {"use_beam_search", "watermarking", "return_weight_versions"}) {
    if (body.flag(name)) refuse(name, "is not supported");
  }
  if (body.find("web_search_options")) refuse("web_search_options", "is not supported");
  if (const auto best_of = body.find("best_of"); best_of && best_of->integer(1) > choices) {
    best_of->refuse("is not supported when it is greater than n");
  }
  if (const auto call = body.find("function_call"); call && call->json() != "none") {
    call->refuse("is not supported: use tools and tool_choice");
  }
  if (const auto modalities = body.find("modalities")) {
    for (const Json& modality : modalities->list()) {
      if (modality != "text") modalities->refuse("may hold only 'text'");
    }
  }
  if (const auto detection = body.find("repetition_detection")) {
    const std::optional<Field> size = detection->find("max_pattern_size");
    if (size && size->integer(0) > 0) detection->refuse("is not supported");
  }
}

}  // namespace estafet::api
