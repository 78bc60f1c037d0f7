#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace estafet {

namespace api {
class Adapters;
}
namespace images {
class Reader;
}

// What a request gets for each setting that it leaves out: the checkpoint's generation config, where it has one.
struct SamplingDefaults {
  float temperature = 1;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  bool skip_special_tokens = true;
  std::optional<int> max_tokens;
  // The same, if a flag gave it: it then also caps what a request asks for.
  std::optional<int> max_tokens_cap;
};

// What a classifier's logits go through. kSoftmax of one label is the sigmoid.
enum class LabelActivation : uint8_t { kNone, kSigmoid, kSoftmax };

// How a query and a document become one input.
enum class PairForm : uint8_t { kSeparated, kJoined, kTemplate };

// Of a model that gives vectors, and no text.
struct PoolingOptions {
  int size = 0;                     // of a vector
  std::vector<std::string> labels;  // none for an embedder
  // Unless a request says otherwise: whether an embedding is normalised, or logits are activated.
  bool activates = true;
  bool lower_case = false;

  int dimensions = 0;                   // what an embedding is cut to by default; 0 keeps all
  std::vector<int> allowed_dimensions;  // empty for any

  LabelActivation activation = LabelActivation::kSoftmax;
  // Each logit first becomes (logit - logit_mean) / logit_sigma.
  double logit_mean = 0;
  double logit_sigma = 1;
  PairForm pair_form = PairForm::kSeparated;

  bool embeds() const { return labels.empty(); }
  int default_dimensions() const { return dimensions > 0 ? dimensions : size; }
};

enum class TransferMode : uint8_t { kNone, kPull, kPush };

struct ApiOptions {
  std::vector<std::string> served_names;  // not empty; the first is the one reported
  std::string model_root;                 // the model as the user named it
  std::string kv_identity;                // as in TransferOptions
  int max_model_len = 0;
  int vocabulary_size = 0;  // of the model, which may exceed the tokenizer's
  int block_size = 16;
  std::vector<TokenId> end_tokens;
  SamplingDefaults sampling;
  int max_logprobs = 20;  // -1 allows the whole vocabulary
  // --seed: fixes the series of seeds given to requests that bring none. Without it the series is random.
  std::optional<uint64_t> seed;
  std::shared_ptr<api::Adapters> adapters;  // null without --enable-lora
  std::optional<PoolingOptions> pooling;    // if the model gives vectors, and no text

  std::string default_chat_template_kwargs = "{}";  // the text of a JSON object
  bool trust_request_chat_template = false;
  bool trust_request_control_tokens = false;

  // vLLM's name for a format, or "none". The chat template decides each that is empty.
  std::string tool_call_parser;
  std::string reasoning_parser;
  std::optional<bool> auto_tool_choice;
  bool hide_tools_if_unused = false;  // from the prompt, when tool_choice is "none"
  bool fixed_json_spacing = false;    // vLLM's disable_any_whitespace

  std::shared_ptr<images::Reader> images;  // null if only text is served
  std::string why_no_images = "this model has no vision tower";

  bool prompt_tokens_details = false;
  bool always_stream_usage = false;
  bool tokens_as_ids = false;  // the default of return_tokens_as_token_ids
  bool tokenizer_info_endpoint = false;
  bool dev_mode = false;

  int data_parallel_size = 1;
  int tensor_parallel_size = 1;
  int pipeline_parallel_size = 1;

  TransferMode transfer_mode = TransferMode::kNone;
  // kv_transfer_params are MoRIIOConnector's, whose WRITE mode is push and whose READ mode is pull.
  bool moriio_params = false;
  bool bidirectional_transfer = false;
  Duration conversation_lease_duration = std::chrono::seconds(480);
};

}  // namespace estafet
