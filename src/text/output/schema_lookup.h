#pragma once

#include <set>
#include <string>

#include "base/json_fwd.h"

// Reads a JSON schema that nobody has checked, and that may therefore be anything.
namespace estafet {

// What a $ref such as "#/$defs/a%20b" points at within `root`, or null.
const Json* find_referenced_schema(const Json& root, const Json& reference);

// The JSON types that one property of an object may have. Empty if the schema does not say.
std::set<std::string> property_types(const Json& root, const std::string& name);

}  // namespace estafet
