#include "grammar/schema/keywords.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "grammar/strings/language.h"

namespace estafet::grammar {
namespace {

enum class Operand : uint8_t { kAny, kCount, kNumber, kBound, kText, kTexts, kList, kMap, kSchema, kSchemas };

struct Keyword {
  std::string_view name;
  Operand operand;
  Types about = kAllTypes;
};

constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", Operand::kAny},
    {"enum", Operand::kList},
    {"const", Operand::kAny},
    {"$ref", Operand::kText},
    {"$dynamicRef", Operand::kText},
    {"$recursiveRef", Operand::kText},
    {"allOf", Operand::kList},
    {"anyOf", Operand::kList},
    {"oneOf", Operand::kList},
    {"not", Operand::kSchema},
    {"if", Operand::kSchema},
    {"minimum", Operand::kNumber, kNumberType},
    {"maximum", Operand::kNumber, kNumberType},
    {"exclusiveMinimum", Operand::kBound, kNumberType},
    {"exclusiveMaximum", Operand::kBound, kNumberType},
    {"multipleOf", Operand::kNumber, kNumberType},
    {"minLength", Operand::kCount, kStringType},
    {"maxLength", Operand::kCount, kStringType},
    {"pattern", Operand::kText, kStringType},
    {"format", Operand::kText, kStringType},
    {"items", Operand::kSchemas, kArrayType},
    {"prefixItems", Operand::kList, kArrayType},
    {"additionalItems", Operand::kSchema, kArrayType},
    {"unevaluatedItems", Operand::kSchema, kArrayType},
    {"minItems", Operand::kCount, kArrayType},
    {"maxItems", Operand::kCount, kArrayType},
    {"uniqueItems", Operand::kAny, kArrayType},
    {"contains", Operand::kSchema, kArrayType},
    {"minContains", Operand::kCount, kArrayType},
    {"maxContains", Operand::kCount, kArrayType},
    {"properties", Operand::kMap, kObjectType},
    {"patternProperties", Operand::kMap, kObjectType},
    {"additionalProperties", Operand::kSchema, kObjectType},
    {"unevaluatedProperties", Operand::kSchema, kObjectType},
    {"required", Operand::kTexts, kObjectType},
    {"propertyNames", Operand::kSchema, kObjectType},
    {"minProperties", Operand::kCount, kObjectType},
    {"maxProperties", Operand::kCount, kObjectType},
    {"dependencies", Operand::kMap, kObjectType},
    {"dependentRequired", Operand::kMap, kObjectType},
    {"dependentSchemas", Operand::kMap, kObjectType},
});

// What the operand should have been, or null if it is that.
const char* operand_fault(Operand operand, const Json& value) {
  switch (operand) {
    case Operand::kAny:
      return nullptr;
    case Operand::kCount:
      return value.is_number() && value >= 0 && std::fmod(value.get<double>(), 1) == 0 ? nullptr : "a count";
    case Operand::kNumber:
      return value.is_number() ? nullptr : "a number";
    case Operand::kBound:
      return value.is_number() || value.is_boolean() ? nullptr : "a number";
    case Operand::kText:
      return value.is_string() ? nullptr : "a string";
    case Operand::kTexts:
      return value.is_array() && std::ranges::all_of(value, &Json::is_string) ? nullptr : "a list of strings";
    case Operand::kList:
      return value.is_array() ? nullptr : "a list";
    case Operand::kMap:
      return value.is_object() ? nullptr : "an object";
    case Operand::kSchemas:
    case Operand::kSchema:
      break;
  }
  return value.is_object() || value.is_boolean() || (operand == Operand::kSchemas && value.is_array()) ? nullptr
                                                                                                       : "a schema";
}

bool is_set(const Json& schema, std::string_view flag) { return schema.contains(flag) && schema[flag] == true; }

int64_t count_in(const Json& value) {
  return static_cast<int64_t>(std::min<double>(value.get<double>(), Counts::kUnbounded));
}

struct TypeList {
  Types types = 0;
  bool only_whole = false;
};

TypeList type_list_of(const Json& schema) {
  Types types = is_set(schema, "nullable") ? kNullType : 0;
  bool has_integer = false;
  if (schema["type"].is_null()) fail(ErrorKind::kInvalid, "'type' must be a string");
  for (const Json& type : schema["type"]) {
    const auto* name = std::ranges::find_if(kTypeNames, [&](std::string_view known) { return type == known; });
    has_integer = has_integer || type == "integer";
    if (name != kTypeNames.end()) {
      types |= 1U << static_cast<unsigned>(name - kTypeNames.begin());
    } else if (type != "integer") {
      fail(ErrorKind::kInvalid, "'type' has the unknown value {:.80}", dump_json(type));
    }
  }
  return {static_cast<Types>(types | (has_integer ? kNumberType : 0)), has_integer && (types & kNumberType) == 0};
}

// What a keyword such as minItems bounds, or null.
Counts* counts_bounded_by(Shape& shape, std::string_view keyword) {
  if (!keyword.starts_with("min") && !keyword.starts_with("max")) return nullptr;
  if (keyword.ends_with("Length")) return &shape.length;
  if (keyword.ends_with("Items")) return &shape.item_count;
  return keyword.ends_with("Properties") ? &shape.member_count : nullptr;
}

// False if it is no bound of numbers.
bool apply_bound(NumberSet& numbers, const Json& schema, std::string_view keyword, bool negated) {
  const Json& bound = schema[keyword];
  if (!keyword.ends_with("imum") || !bound.is_number()) return false;
  const bool is_minimum = keyword.ends_with("inimum");
  const bool exclusive =
      keyword.starts_with("exclusive") || is_set(schema, is_minimum ? "exclusiveMinimum" : "exclusiveMaximum");
  if (is_minimum != negated) {
    numbers.raise_minimum(bound, exclusive != negated);
  } else {
    numbers.lower_maximum(bound, exclusive != negated);
  }
  return true;
}

// What one keyword asks of a list's items.
std::vector<Shape::Items> items_of(const Json& schema, std::string_view keyword) {
  const Json& value = schema[keyword];
  std::vector<Shape::Items> items;
  if (keyword == "prefixItems" || (keyword == "items" && value.is_array())) {
    for (const Json& item : value) items.push_back({{std::ssize(items), std::ssize(items)}, {&item}});
  } else if (keyword == "items") {
    items.push_back({{.lowest = schema.contains("prefixItems") ? std::ssize(schema["prefixItems"]) : 0}, {&value}});
  } else if (keyword == "additionalItems" && schema.contains("items") && schema["items"].is_array()) {
    items.push_back({{.lowest = std::ssize(schema["items"])}, {&value}});
  }
  return items;
}

Counts contained_counts(const Json& schema) {
  const auto read = [&](const char* keyword, int64_t fallback) {
    return schema.contains(keyword) && is_restriction(keyword, schema[keyword]) ? count_in(schema[keyword]) : fallback;
  };
  return {read("minContains", 1), read("maxContains", Counts::kUnbounded)};
}

// These three keywords act together, as one "map". The first of them that the schema has stands for all three.
bool stands_for_map(const Json& schema, std::string_view keyword) {
  bool stands = false;
  bool seen = false;
  for (const std::string_view part : {"properties", "patternProperties", "additionalProperties"}) {
    if (schema.contains(part) && is_restriction(part, schema[part]) && !std::exchange(seen, true)) {
      stands = part == keyword;
    }
  }
  return stands;
}

bool is_map_keyword(std::string_view keyword) {
  return keyword == "properties" || keyword == "patternProperties" || keyword == "additionalProperties";
}

void check_supported(std::string_view keyword, const Json& value) {
  if ((keyword.starts_with("unevaluated") && value != true) || keyword.ends_with("Ref")) {
    fail(ErrorKind::kUnsupported, "the keyword '{}' is not supported", keyword);
  }
}

}  // namespace

const TextSet& PatternCache::find(const std::string& pattern, bool negated) {
  if (const auto known = patterns_.find({pattern, negated}); known != patterns_.end()) return known->second;
  const Pattern parsed = parse_pattern(pattern, effort_);
  TextSet texts = negated ? TextSet{complement(searching_for(parsed, effort_))} : TextSet::matching(parsed, effort_);
  return patterns_[{pattern, negated}] = std::move(texts);
}

const TextSet& PatternCache::all_but(const TextSet& texts) {
  const auto [place, is_new] = complements_.try_emplace(&texts);
  if (is_new) place->second.automaton = complement(texts.automaton);
  return place->second;
}

bool is_keyword(std::string_view name) { return std::ranges::count(kKeywords, name, &Keyword::name) > 0; }

bool is_restriction(std::string_view keyword, const Json& value) {
  const auto* known = std::ranges::find(kKeywords, keyword, &Keyword::name);
  // Draft 3 marks a required property in the property's own schema.
  if (known == kKeywords.end() || (keyword == "required" && value.is_boolean())) return false;
  if (const char* wanted = operand_fault(known->operand, value)) {
    fail(ErrorKind::kInvalid, "'{}' must be {}", keyword, wanted);
  }
  return true;
}

const Json::object_t& listed_in(const Json& schema, const char* keyword) {
  static const Json::object_t kNone;
  const auto found = schema.find(keyword);
  return found != schema.end() && found->is_object() ? found->get_ref<const Json::object_t&>() : kNone;
}

Types types_spoken_of(const Json& schema) {
  Types types = 0;
  for (const Keyword& keyword : kKeywords) {
    if (!schema.contains(keyword.name)) continue;
    if (keyword.name == "type" || keyword.name == "enum" || keyword.name == "const") return kAllTypes;
    if (keyword.about != kAllTypes) types |= keyword.about;
  }
  return types == 0 ? kAllTypes : types;
}

void meet_keyword(Shape& shape, const Json& schema, std::string_view keyword, PatternCache& patterns) {
  const Json& value = schema[keyword];
  check_supported(keyword, value);
  if (apply_bound(shape.numbers, schema, keyword, /*negated=*/false)) return;
  if (Counts* counts = counts_bounded_by(shape, keyword)) {
    counts->narrow(keyword.starts_with("min") ? Counts{.lowest = count_in(value)} : Counts{.highest = count_in(value)});
  } else if (keyword == "type") {
    const TypeList list = type_list_of(schema);
    shape.types &= list.types;
    if (list.only_whole) shape.numbers.keep_multiples_of(1);
  } else if (keyword == "multipleOf") {
    shape.numbers.keep_multiples_of(value);
  } else if (keyword == "pattern") {
    shape.patterns.push_back(&patterns.find(value));
  } else if (keyword == "format") {
    if (const TextSet* format = find_string_format(value.get<std::string>())) shape.formats.push_back(format);
  } else if (keyword == "uniqueItems") {
    shape.distinct = shape.distinct || value == true;
  } else if (keyword == "contains") {
    shape.contains.push_back({.term = {&value}, .counts = contained_counts(schema)});
  } else if (keyword == "required") {
    for (const Json& name : value) shape.required.push_back(name.get_ref<const std::string&>());
  } else if (keyword == "propertyNames") {
    shape.names.push_back({&value});
  } else if (is_map_keyword(keyword)) {
    if (stands_for_map(schema, keyword)) shape.maps.push_back(&schema);
  } else {
    std::ranges::copy(items_of(schema, keyword), std::back_inserter(shape.items));
  }
}

Shapes fail_keyword(const Shape& shape, const Json& schema, std::string_view keyword, PatternCache& patterns) {
  const Json& value = schema[keyword];
  check_supported(keyword, value);
  Shape failing = shape;
  failing.types &= std::ranges::find(kKeywords, keyword, &Keyword::name)->about;
  if (failing.types == 0) return {};
  Shapes ways;
  const auto add = [&]() -> Shape& { return ways.emplace_back(failing); };
  if (apply_bound(failing.numbers, schema, keyword, /*negated=*/true)) {
    add();
  } else if (Counts* counts = counts_bounded_by(failing, keyword)) {
    counts->narrow(keyword.starts_with("min") ? Counts{.highest = count_in(value) - 1}
                                              : Counts{.lowest = count_in(value) + 1});
    add();
  } else if (keyword == "type") {
    const TypeList list = type_list_of(schema);
    add().types &= ~list.types | (list.only_whole ? kNumberType : 0);
    if (list.only_whole) ways.back().numbers.drop_multiples_of(1);
  } else if (keyword == "multipleOf") {
    add().numbers.drop_multiples_of(value);
  } else if (keyword == "pattern") {
    add().patterns.push_back(&patterns.find(value, /*negated=*/true));
  } else if (keyword == "format") {
    if (const TextSet* format = find_string_format(value.get<std::string>())) {
      add().patterns.push_back(&patterns.all_but(*format));
    }
  } else if (keyword == "contains") {
    const Counts wanted = contained_counts(schema);
    if (wanted.lowest > 0) add().contains.push_back({.term = {&value}, .counts = {.highest = wanted.lowest - 1}});
    if (wanted.is_bounded()) add().contains.push_back({.term = {&value}, .counts = {.lowest = wanted.highest + 1}});
  } else if (keyword == "required") {
    for (const Json& name : value) ways.push_back(without_member(failing, name.get_ref<const std::string&>()));
  } else if (is_map_keyword(keyword)) {
    if (!stands_for_map(schema, keyword)) return {};
    if (keyword != "properties" || value.size() != 1 || schema.contains("patternProperties") ||
        schema.contains("additionalProperties")) {
      add().failed_maps.push_back(&schema);
    } else {
      // With one property, the member that fails is known. Naming it shows where it clashes with other keywords.
      ways.push_back(with_member(failing, value.begin().key()));
      ways.back().named.emplace_back(value.begin().key(), !Term{&value.front()});
    }
  } else if ((keyword == "uniqueItems" && value == true && !shape.distinct) || keyword == "propertyNames") {
    fail(ErrorKind::kUnsupported, "'{}' is not supported under 'not', 'if' or a 'oneOf' whose options overlap",
         keyword);
  }
  for (const Shape::Items& items : items_of(schema, keyword)) {
    Shape& way = add();
    way.item_count.narrow({.lowest = items.places.lowest + 1});
    if (items.places.is_bounded()) {
      way.items.push_back({items.places, !items.term});
    } else {
      way.contains.push_back({items.places.lowest, !items.term, {.lowest = 1}});
    }
  }
  return ways;
}

Shapes meet_constant(const Shape& shape, const Json& constant) {
  Shape equal = shape;
  equal.types &= type_of(constant);
  const Counts size{std::ssize(constant), std::ssize(constant)};
  if (constant.is_array()) {
    equal.item_count.narrow(size);
    for (int64_t at = 0; at < size.lowest; ++at) {
      equal.items.push_back({{at, at}, {.json = &constant[at], .is_constant = true}});
    }
  } else if (constant.is_object()) {
    equal.member_count.narrow(size);
    for (const auto& [name, member] : constant.get_ref<const Json::object_t&>()) {
      equal.required.push_back(name);
      equal.named.emplace_back(name, Term{.json = &member, .is_constant = true});
    }
  } else {
    if (equal.members &&
        std::ranges::none_of(*equal.members, [&](const Json* member) { return *member == constant; })) {
      return {};
    }
    equal.members = {&constant};
  }
  return {std::move(equal)};
}

Shapes fail_constant(const Shape& shape, const Json& constant) {
  Shapes ways{shape};
  if (!constant.is_structured()) {
    ways.back().barred.push_back(&constant);
    return ways;
  }
  ways.back().types &= ~type_of(constant);
  Shape alike = shape;
  alike.types &= type_of(constant);
  const int64_t size = std::ssize(constant);
  for (const Counts& other_size : {Counts{.highest = size - 1}, Counts{.lowest = size + 1}}) {
    ways.emplace_back(alike).item_count.narrow(other_size);
    ways.back().member_count.narrow(other_size);
  }
  int64_t at = 0;
  for (auto part = constant.begin(); part != constant.end(); ++part, ++at) {
    const Term differs{.json = &*part, .negated = true, .is_constant = true};
    if (constant.is_array()) {
      ways.emplace_back(alike).items.push_back({{at, at}, differs});
    } else {
      ways.emplace_back(alike).named.emplace_back(part.key(), differs);
    }
  }
  return ways;
}

Shape with_member(Shape shape, std::string_view name) {
  shape.types &= kObjectType;
  shape.required.push_back(name);
  return shape;
}

Shape without_member(Shape shape, std::string_view name) {
  static const Json kNothing = false;
  shape.named.emplace_back(name, Term{&kNothing});
  return shape;
}

}  // namespace estafet::grammar
