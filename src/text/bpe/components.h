#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

// What the sections of tokenizer.json have in common.
namespace estafet::bpe {

// The components of a section in order: none for null, and the members of a Sequence, which it lists under `list_key`.
std::vector<const Json*> flatten_sequence(const Json& section, const char* list_key);

std::string component_type(const Json& component);

[[noreturn]] void refuse_component(const Json& component, std::string_view supported);

std::optional<std::string> from_base64(std::string_view text);

// SentencePiece's way to write spaces, shared by a pre-tokenizer and a decoder.
struct Metaspace {
  explicit Metaspace(const Json& config);

  std::string replacement;
  bool prepend_to_first;
  bool prepend_to_others;
  bool split;
};

}  // namespace estafet::bpe
