#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/options.h"
#include "api/request/fields.h"
#include "base/adapter.h"
#include "base/json_fwd.h"
#include "grammar/compiler.h"
#include "text/chat_template.h"
#include "text/output/format_trial.h"
#include "text/tokenizer.h"

namespace estafet::api {

// What reading a request and writing its reply need to know of the model. Immutable, so threads share it.
struct ServedModel {
  // Throws if the options ask for tool calls that it could not parse.
  ServedModel(ApiOptions given_options, std::optional<Tokenizer> given_tokenizer, ChatTemplate given_template);

  ApiOptions options;
  std::optional<Tokenizer> tokenizer;
  ChatTemplate chat_template;
  std::vector<bool> control_tokens;  // by id: those that a chat's client cannot spell

  OutputFormats formats;
  bool parses_free_calls = false;  // tool calls that no grammar forces
  // The special tokens in the markup of reasoning, and in that of both reasoning and calls.
  std::vector<TokenId> reasoning_markers;
  std::vector<TokenId> special_markers;
  std::shared_ptr<grammar::Compiler> grammars;  // null without a tokenizer or an end token

  const std::string& name() const { return options.served_names.front(); }
  // A digest of the weights, the vocabulary, the chat template and the generation defaults: what in a checkpoint
  // decides an answer. It does not depend on the device.
  std::string identity() const;

  // Throws kNotFound if the body asks for another model, or for an adapter.
  void check_name(const Field& body) const;
  // The adapter that the body asks for, or null for the base model. Throws kNotFound for any other name, and
  // kUnavailable if `digest` is given and is not that adapter's.
  std::shared_ptr<const Adapter> find_adapter(const Field& body, std::string_view digest = {}) const;

  // Refuses the field at `path` if there is no tokenizer.
  const Tokenizer& tokenizer_for(std::string_view path) const;
  // Refuses the field at `path` for an added token that the model has no embedding for. `tokens` is not empty.
  void check_tokens(std::span<const TokenId> tokens, std::string_view path) const;
  // Throws kUnsupported with the routes that the model does serve.
  [[noreturn]] void refuse_route() const;
};

// One of the list of /v1/models. A base model has no parent, and an adapter has no length of its own.
Json model_entry(const std::string& name, std::time_t created, const std::string& root, Json parent,
                 Json max_model_len);

}  // namespace estafet::api
