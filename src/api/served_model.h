#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/options.h"
#include "api/request/fields.h"
#include "base/adapter.h"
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
  bool parses_free_calls = false;  // those that no grammar forces
  // The special tokens in the formats' markup.
  std::vector<TokenId> reasoning_markers;
  std::vector<TokenId> special_markers;         // of the calls too
  std::shared_ptr<grammar::Compiler> grammars;  // null without a tokenizer or an end token

  const std::string& name() const { return options.served_names.front(); }

  // Throws kNotFound if the body asks for another model, or for an adapter.
  void check_name(const Field& body) const;
  // The same for a route that takes adapters. It gives the one that the body asks for, or null for the base model.
  // Unless `digest` is empty, it throws kUnavailable for any but an adapter with that content.
  std::shared_ptr<const Adapter> find_adapter(const Field& body, std::string_view digest = {}) const;

  // Refuses the field at `path` if there is no tokenizer.
  const Tokenizer& tokenizer_for(std::string_view path) const;
};

}  // namespace estafet::api
