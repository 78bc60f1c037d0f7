#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "grammar/counts.h"
#include "grammar/rules/number_rule.h"
#include "grammar/strings/language.h"

// A schema's logic is multiplied out into a choice of shapes, one level of the document at a time. All of these point
// into the schema, which must outlive them.
namespace estafet::grammar {

// That a value meets a schema or equals a constant, or that it does not.
struct Term {
  const Json* json = nullptr;
  bool negated = false;
  bool is_constant = false;

  Term operator!() const { return {json, !negated, is_constant}; }
  auto operator<=>(const Term&) const = default;
};
// All of them hold.
using Terms = std::vector<Term>;

// Sets of JSON types, as bits.
using Types = uint8_t;
inline constexpr Types kNullType = 1;
inline constexpr Types kBooleanType = 2;
inline constexpr Types kNumberType = 4;
inline constexpr Types kStringType = 8;
inline constexpr Types kArrayType = 16;
inline constexpr Types kObjectType = 32;
inline constexpr Types kAllTypes = 63;
// In the order of their bits.
inline constexpr auto kTypeNames =
    std::to_array<std::string_view>({"null", "boolean", "number", "string", "array", "object"});

Types type_of(const Json& value);

// What a value has to be, with no choice left but its type. Each part restricts only values of its own type.
struct Shape {
  struct Items {
    Counts places;
    Term term;
  };
  struct Contains {
    int64_t from = 0;  // the first place that counts
    Term term;
    Counts counts;
  };

  Types types = kAllTypes;
  std::optional<std::vector<const Json*>> members;  // scalars, of which it has to be one
  std::vector<const Json*> barred;                  // scalars

  NumberSet numbers;

  Counts length;
  std::vector<const TextSet*> patterns;
  std::vector<const TextSet*> formats;

  Counts item_count;
  std::vector<Items> items;
  std::vector<Contains> contains;
  bool distinct = false;

  Counts member_count;
  // Schemas whose properties, patternProperties and additionalProperties all members meet, and that some member fails.
  std::vector<const Json*> maps;
  std::vector<const Json*> failed_maps;
  std::vector<std::pair<std::string_view, Term>> named;
  std::vector<std::string_view> required;
  std::vector<std::pair<std::string_view, std::string_view>> brings;  // a member, and another that it requires
  Terms names;                                                        // from propertyNames

  // For a scalar, and leaving `members` and `barred` aside.
  bool fits(const Json& value) const;
  // Those of `members` that the rest of it allows, each once.
  std::vector<const Json*> allowed_members() const;
  // A measure of what a copy costs.
  size_t weight() const;
};
using Shapes = std::vector<Shape>;

struct ValueOrder {
  bool operator()(const Json* left, const Json* right) const;
};

}  // namespace estafet::grammar
