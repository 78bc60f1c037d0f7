#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.h"
#include "grammar/effort.h"
#include "grammar/schema/shape.h"

// The keywords of JSON Schema that restrict a value by themselves, with no choice among schemas.
namespace estafet::grammar {

// Compiles each pattern once. What it returns lives as long as it does.
class PatternCache {
 public:
  explicit PatternCache(Effort& effort) : effort_(effort) {}

  // The texts that have a match, or with `negated` those that have none.
  const TextSet& find(const std::string& pattern, bool negated = false);
  const TextSet& all_but(const TextSet& texts);

 private:
  Effort& effort_;
  std::map<std::pair<std::string, bool>, TextSet> patterns_;
  std::map<const TextSet*, TextSet> complements_;
};

// False for an annotation, and for a keyword that the standard lacks.
bool is_keyword(std::string_view name);
// The same, but it throws kInvalid if the value is malformed.
bool is_restriction(std::string_view keyword, const Json& value);

// The members of a keyword such as `properties`. Empty unless it is there, and is an object.
const Json::object_t& listed_in(const Json& schema, const char* keyword);

// The types that the schema's keywords speak of, or all.
Types types_spoken_of(const Json& schema);

// Narrows `shape` to the values that meet one keyword of `schema`. Other kinds of keyword are left aside.
void meet_keyword(Shape& shape, const Json& schema, std::string_view keyword, PatternCache& patterns);
// The parts of `shape` whose values fail it. Throws kUnsupported if shapes cannot describe them.
Shapes fail_keyword(const Shape& shape, const Json& schema, std::string_view keyword, PatternCache& patterns);

Shapes meet_constant(const Shape& shape, const Json& constant);
Shapes fail_constant(const Shape& shape, const Json& constant);

// The first narrows `shape` to objects that have this member, and the second to values that do not have it.
Shape with_member(Shape shape, std::string_view name);
Shape without_member(Shape shape, std::string_view name);

}  // namespace estafet::grammar
