#include "grammar/keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace estafet::grammar {
namespace {

enum class Operand : uint8_t { kCount, kNumber, kText, kTexts, kList, kMap, kSchema };

struct Keyword {
  std::string_view name;
  Operand operand;
  std::string_view about;  // the type of value that it restricts, if only one
};

constexpr std::array kKeywords{
    Keyword{"type", Operand::kTexts, ""},
    Keyword{"enum", Operand::kList, ""},
    Keyword{"anyOf", Operand::kList, ""},
    Keyword{"oneOf", Operand::kList, ""},
    Keyword{"minimum", Operand::kNumber, "number"},
    Keyword{"maximum", Operand::kNumber, "number"},
    Keyword{"exclusiveMinimum", Operand::kNumber, "number"},
    Keyword{"exclusiveMaximum", Operand::kNumber, "number"},
    Keyword{"multipleOf", Operand::kNumber, "number"},
    Keyword{"minLength", Operand::kCount, "string"},
    Keyword{"maxLength", Operand::kCount, "string"},
    Keyword{"pattern", Operand::kText, "string"},
    Keyword{"format", Operand::kText, "string"},
    Keyword{"items", Operand::kSchema, "array"},
    Keyword{"prefixItems", Operand::kList, "array"},
    Keyword{"minItems", Operand::kCount, "array"},
    Keyword{"maxItems", Operand::kCount, "array"},
    Keyword{"properties", Operand::kMap, "object"},
    Keyword{"required", Operand::kTexts, "object"},
    Keyword{"additionalProperties", Operand::kSchema, "object"},
    Keyword{"patternProperties", Operand::kMap, "object"},
    Keyword{"propertyNames", Operand::kSchema, "object"},
    Keyword{"minProperties", Operand::kCount, "object"},
    Keyword{"maxProperties", Operand::kCount, "object"},
};

// The other keywords that the standard gives a meaning in validation. It has any further one ignored.
constexpr auto kUnsupportedKeywords = std::to_array<std::string_view>(
    {"not", "if", "then", "else", "contains", "minContains", "maxContains", "dependencies", "dependentRequired",
     "dependentSchemas", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"});

constexpr auto kTypeNames =
    std::to_array<std::string_view>({"object", "array", "string", "number", "boolean", "null", "integer"});

// What the operand should have been, or null if it is that.
const char* operand_fault(Operand operand, const Json& value) {
  switch (operand) {
    case Operand::kCount:
      return value.is_number() && value >= 0 && std::fmod(value.get<double>(), 1) == 0 ? nullptr : "a count";
    case Operand::kNumber:
      return value.is_number() ? nullptr : "a number";
    case Operand::kText:
      return value.is_string() ? nullptr : "a string";
    case Operand::kTexts:
      return value.is_array() && std::ranges::all_of(value, &Json::is_string) ? nullptr : "a list of strings";
    case Operand::kList:
      return value.is_array() ? nullptr : "a list";
    case Operand::kMap:
      return value.is_object() ? nullptr : "an object";
    case Operand::kSchema:
      break;
  }
  return value.is_object() || value.is_boolean() ? nullptr : "a schema";
}

// Draft 7's tuples, and a lone type, as the rest of the code expects them.
Json in_current_spelling(Json schema) {
  if (schema.contains("type") && schema["type"].is_string()) schema["type"] = Json::array({schema["type"]});
  if (schema.contains("items") && schema["items"].is_array()) {
    Json rest = schema.value("additionalItems", Json());
    Json prefix = std::exchange(schema["items"], rest);
    if (rest.is_null()) schema.erase("items");
    schema["prefixItems"] = std::move(prefix);
  }
  return schema;
}

}  // namespace

Json own_keywords(const Json& given) {
  Json flat = Json::object();
  const Json schema = in_current_spelling(given);
  for (const auto& [name, value] : schema.items()) {
    if (std::ranges::count(kUnsupportedKeywords, name) > 0 || (name == "uniqueItems" && value != false)) {
      fail(ErrorKind::kInvalid, "the keyword '{}' is not supported", name);
    }
    const auto* keyword = std::ranges::find(kKeywords, name, &Keyword::name);
    if (keyword == kKeywords.end()) continue;
    if (const char* wanted = operand_fault(keyword->operand, value)) {
      fail(ErrorKind::kInvalid, "'{}' must be {}", name, wanted);
    }
    flat[name] = value;
  }
  for (const Json& type : flat.value("type", Json::array())) {
    if (std::ranges::count(kTypeNames, type.get<std::string>()) == 0) {
      fail(ErrorKind::kInvalid, "'type' has the unknown value {:.80}", dump_json(type));
    }
  }
  return flat;
}

std::string_view type_restricted_by(std::string_view keyword) {
  const auto* found = std::ranges::find(kKeywords, keyword, &Keyword::name);
  return found == kKeywords.end() ? "" : found->about;
}

std::vector<std::string> types_to_write(const Json& schema) {
  if (schema.contains("type")) return schema["type"].get<std::vector<std::string>>();
  for (const Keyword& keyword : kKeywords) {
    if (!keyword.about.empty() && schema.contains(keyword.name)) return {std::string(keyword.about)};
  }
  return {kTypeNames.begin(), kTypeNames.end() - 1};
}

Counts counts_of(const Json& schema, const char* lowest, const char* highest) {
  constexpr double kLargestCount = 1e6;
  if (schema.value(lowest, 0.0) > kLargestCount) fail(ErrorKind::kInvalid, "'{}' is above {}", lowest, kLargestCount);
  Counts counts{.lowest = schema.value(lowest, int64_t{0})};
  if (schema.contains(highest)) counts.highest = std::min(schema[highest].get<double>(), kLargestCount);
  return counts;
}

}  // namespace estafet::grammar
