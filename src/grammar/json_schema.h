#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/json_fwd.h"
#include "grammar/rules.h"

namespace estafet::grammar {

inline constexpr size_t kMaxSchemaBytes = size_t{256} << 10U;

enum class SchemaNotation : uint8_t {
  kJson,        // any JSON value
  kArguments,   // a JSON object
  kParameters,  // an object's members as Qwen3-Coder's <parameter=NAME> elements
};

// Adds rules for documents that meet the schema, and returns the first. They may leave out some valid documents, as by
// keeping properties in order, but never admit an invalid one: a keyword that cannot be enforced throws kInvalid.
std::string add_schema(Rules& rules, const Json& schema, SchemaNotation notation = SchemaNotation::kJson);

}  // namespace estafet::grammar
