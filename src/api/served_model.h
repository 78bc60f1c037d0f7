#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/fields.h"
#include "api/options.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace estafet::api {

// What reading a request and writing its reply need to know of the model. Immutable, so threads share it.
struct ServedModel {
  ApiOptions options;
  std::optional<Tokenizer> tokenizer;
  ChatTemplate chat_template;

  const std::string& name() const { return options.served_names.front(); }

  // Throws kNotFound if the body asks for another model.
  void check_name(const Field& body) const;

  // Refuses the field at `path` if there is no tokenizer.
  const Tokenizer& tokenizer_for(std::string_view path) const;
};

}  // namespace estafet::api
