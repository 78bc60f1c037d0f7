#include "api/served_model.h"

#include <algorithm>
#include <utility>

#include "api/adapters.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "images/reader.h"
#include "text/chat_template.h"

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

ServedModel::ServedModel(ApiOptions given_options, std::optional<Tokenizer> given_tokenizer,
                         ChatTemplate given_template)
    : options(std::move(given_options)),
      tokenizer(std::move(given_tokenizer)),
      chat_template(std::move(given_template)) {
  const bool no_calls = options.tool_call_parser == "none";
  const bool no_reasoning = options.reasoning_parser == "none";
  formats = choose_output_formats(chat_template, tokenizer ? &*tokenizer : nullptr,
                                  no_calls ? "hermes" : options.tool_call_parser,
                                  no_reasoning ? "" : options.reasoning_parser);
  if (no_reasoning) formats.reasoning = nullptr;
  const bool knows_calls = !no_calls && formats.unread_call.empty();
  parses_free_calls = options.auto_tool_choice.value_or(knows_calls);
  if (parses_free_calls && !knows_calls) {
    fail(ErrorKind::kInvalid,
         "--enable-auto-tool-choice needs --tool-call-parser: the chat template has no known form of tool call");
  }
  if (!tokenizer) return;
  control_tokens = find_control_tokens(*tokenizer, chat_template);
  if (formats.reasoning != nullptr) reasoning_markers = find_special_markers(*formats.reasoning, *tokenizer);
  special_markers = find_special_markers(*formats.calls, *tokenizer);
  special_markers.insert(special_markers.end(), reasoning_markers.begin(), reasoning_markers.end());
  if (options.end_tokens.empty()) return;
  grammars = std::make_shared<grammar::Compiler>(grammar::Vocabulary{.tokenizer = *tokenizer,
                                                                     .size = options.vocabulary_size,
                                                                     .end_tokens = options.end_tokens,
                                                                     .markers = special_markers});
}

std::string ServedModel::identity() const {
  const SamplingDefaults& defaults = options.sampling;
  const Json parts = {options.kv_identity,
                      tokenizer ? describe_vocabulary(*tokenizer, options.vocabulary_size) : Json(),
                      chat_template.source(),
                      chat_template.source(/*for_tools=*/true),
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

void ServedModel::check_name(const Field& body) const {
  const std::optional<Field> field = body.find("model");
  if (!field || field->text().empty()) return;
  if (std::ranges::find(options.served_names, field->text()) != options.served_names.end()) return;
  throw Error(ErrorKind::kNotFound,
              fmt::format("The model {} does not exist. This server serves '{}'{}.", quote(field->text()), name(),
                          options.adapters ? ", and the adapters that /v1/models lists" : ""),
              "model");
}

std::shared_ptr<const Adapter> ServedModel::find_adapter(const Field& body, std::string_view digest) const {
  const std::optional<Field> field = body.find("model");
  std::shared_ptr<const Adapter> adapter = field && options.adapters ? options.adapters->find(field->text()) : nullptr;
  if (!digest.empty() && (!adapter || adapter->digest != digest)) {
    fail(ErrorKind::kUnavailable, "this instance does not have the adapter that the request is meant for");
  }
  if (!adapter) check_name(body);
  return adapter;
}

const Tokenizer& ServedModel::tokenizer_for(std::string_view path) const {
  if (!tokenizer) refuse(path, "needs a tokenizer, but the server was started with --skip-tokenizer-init");
  return *tokenizer;
}

void ServedModel::check_tokens(std::span<const TokenId> tokens, std::string_view path) const {
  if (const TokenId highest = std::ranges::max(tokens); highest >= options.vocabulary_size) {
    refuse(path, fmt::format("holds token {}, which is outside the model's vocabulary of {}", highest,
                             options.vocabulary_size));
  }
}

void ServedModel::refuse_route() const {
  const std::optional<PoolingOptions>& pooling = options.pooling;
  std::string use = "generates text; start it with --convert embed or --convert classify to get vectors or scores";
  if (pooling && pooling->embeds()) {
    use = "is an embedder: use /v1/embeddings, /rerank or /score";
  } else if (pooling && pooling->labels.size() == 1) {
    use = "is a reranker: use /rerank, /score or /classify";
  } else if (pooling) {
    use = fmt::format("is a classifier with {} labels: use /classify", pooling->labels.size());
  }
  fail(ErrorKind::kUnsupported, "The model {} does not support this route. It {}.", quote(name()), use);
}

Json model_entry(const std::string& name, std::time_t created, const std::string& root, Json parent,
                 Json max_model_len) {
  return {{"id", name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "estafet"},
          {"root", root},
          {"parent", std::move(parent)},
          {"max_model_len", std::move(max_model_len)},
          {"permission", Json::array()}};
}

}  // namespace estafet::api
