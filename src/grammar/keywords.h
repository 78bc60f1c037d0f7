#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

// The JSON schema keywords that we enforce.
namespace estafet::grammar {

// A schema without its annotations, and without $ref, allOf and const. Throws kInvalid, naming a keyword that is
// malformed or not supported.
Json own_keywords(const Json& given);

// Empty for a keyword that applies to every type.
std::string_view type_restricted_by(std::string_view keyword);

struct Counts {
  int64_t lowest = 0;
  std::optional<int64_t> highest;

  bool is_empty() const { return highest && lowest > *highest; }
};

// The values of a pair of keywords such as minItems and maxItems.
Counts counts_of(const Json& schema, const char* lowest, const char* highest);

// The types to write for a flat schema: its own, or else those that its keywords speak of, or else all.
std::vector<std::string> types_to_write(const Json& schema);

}  // namespace estafet::grammar
