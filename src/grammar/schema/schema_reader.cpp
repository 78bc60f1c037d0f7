#include "grammar/schema/schema_reader.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace estafet::grammar {
namespace {

constexpr int kMaxReferenceDepth = 128;
constexpr int64_t kMaxExpansions = 200'000;
constexpr size_t kMaxShapes = 4096;

// Keywords are applied in order of rank. Those of logic go last, so that they choose among shapes that are already
// narrow.
int rank_of(std::string_view keyword) {
  if (keyword == "enum" || keyword == "const" || keyword == "$ref" || keyword == "allOf") return 1;
  if (keyword == "anyOf" || keyword == "oneOf") return 2;
  return keyword == "not" || keyword == "if" || keyword.starts_with("dependen") ? 3 : 0;
}

}  // namespace

Terms SchemaReader::simplified(const Terms& terms) {
  Terms kept;
  for (Term term : terms) {
    const auto restrictions = [&] {
      const auto& members = term.json->get_ref<const Json::object_t&>();
      effort_.spend(10 * members.size());
      return std::ranges::count_if(members, [](const auto& member) { return is_keyword(member.first); });
    };
    const auto is_schema = [&] { return !term.is_constant && term.json->is_object(); };
    for (int steps = 0; steps < kMaxReferenceDepth && is_schema() && term.json->contains("$ref"); ++steps) {
      const Json* target = references_.find(term.json->at("$ref"));
      if (target == nullptr || !(references_.ignores_siblings() || restrictions() == 1) ||
          term.json->contains("nullable")) {
        break;
      }
      term.json = target;
    }
    const bool says_nothing =
        is_schema() ? !term.negated && restrictions() == 0 : !term.is_constant && *term.json == !term.negated;
    if (!says_nothing && std::ranges::count(kept, term) == 0) kept.push_back(term);
  }
  return kept;
}

const Shapes& SchemaReader::shapes_of(const Terms& terms, int depth) {
  const Terms simple = simplified(terms);
  std::optional<Shapes>& known = shapes_[simple];
  if (known) return *known;
  Shapes shapes(1);
  for (const Term& term : simple) {
    if (!term.negated) shapes = apply(shapes, term, depth);
  }
  for (const Term& term : simple) {
    if (term.negated) shapes = std::ranges::count(simple, !term) > 0 ? Shapes() : apply(shapes, term, depth);
  }
  Shapes possible;
  add_possible(possible, std::move(shapes), depth);
  return *(known = std::move(possible));
}

Shapes SchemaReader::apply(const Shapes& shapes, Term term, int depth) {
  const Json& json = *term.json;
  if (depth > kMaxReferenceDepth) {
    fail(ErrorKind::kInvalid, "'$ref' goes in a circle, or more than {} steps deep", kMaxReferenceDepth);
  }
  for (const Shape& shape : shapes) effort_.spend(shape.weight() + (20 * json.size()));
  Shapes result;
  if (shapes.empty()) return result;
  if (term.is_constant) {
    for (const Shape& shape : shapes) {
      add_possible(result, (term.negated ? fail_constant : meet_constant)(shape, json), depth);
    }
    return result;
  }
  if (json.is_boolean()) return json == term.negated ? result : shapes;
  if (!json.is_object() && lenient_) return shapes;
  if (!json.is_object()) fail(ErrorKind::kInvalid, "{:.80} is not a schema", dump_json(json));
  if (!term.negated) return meet(shapes, json, depth);
  const bool only_reference = references_.ignores_siblings() && json.contains("$ref");
  for (const auto& [keyword, value] : json.get_ref<const Json::object_t&>()) {
    if ((only_reference && keyword != "$ref") || !is_restriction(keyword, value)) continue;
    if (rank_of(keyword) > 0) {
      add_possible(result, fail_logic(shapes, json, keyword, depth + 1), depth);
    } else {
      for (const Shape& shape : shapes) add_possible(result, fail_keyword(shape, json, keyword, patterns_), depth);
    }
  }
  return result;
}

Shapes SchemaReader::meet(Shapes shapes, const Json& schema, int depth) {
  const bool only_reference = references_.ignores_siblings() && schema.contains("$ref");
  // OpenAPI's flag also stands beside a $ref or an enum.
  Shapes nulls;
  if (schema.contains("nullable") && schema["nullable"] == true) nulls = shapes;
  for (int rank = 0; rank <= 3; ++rank) {
    for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
      if (rank_of(keyword) != rank || (only_reference && keyword != "$ref")) continue;
      try {
        if (!is_restriction(keyword, value)) continue;
        if (rank > 0) shapes = meet_logic(shapes, schema, keyword, depth + 1);
        for (size_t at = 0; rank == 0 && at < shapes.size(); ++at) meet_keyword(shapes[at], schema, keyword, patterns_);
      } catch (const Error& error) {
        if (!lenient_ || error.kind() == ErrorKind::kTooLarge) throw;
      }
    }
  }
  if (nulls.empty()) return shapes;
  for (Shape& shape : shapes) shape.types &= ~kNullType;
  for (Shape& shape : nulls) shape.types &= kNullType;
  add_possible(shapes, std::move(nulls), depth);
  return shapes;
}

Shapes SchemaReader::meet_logic(const Shapes& shapes, const Json& schema, const std::string& keyword, int depth) {
  const Json& value = schema[keyword];
  if ((keyword == "$ref" || keyword == "allOf") && ++expansions_ > kMaxExpansions) {
    fail(ErrorKind::kTooLarge, "'$ref' and 'allOf' expand past {} schemas", kMaxExpansions);
  }
  if (keyword == "$ref") return apply(shapes, {&references_.resolve(value)}, depth);
  if (keyword == "const") return apply(shapes, {.json = &value, .is_constant = true}, depth);
  if (keyword == "enum") return meet_enum(shapes, value, depth);
  if (keyword == "not") return apply(shapes, !Term{&value}, depth);
  if (keyword == "oneOf") return meet_one(shapes, value, depth);
  if (keyword == "if") return branch(shapes, schema, /*negated=*/false, depth);
  if (keyword.starts_with("dependen")) return meet_dependencies(shapes, value, depth);
  Shapes result = keyword == "allOf" ? shapes : Shapes();
  for (const Json& part : value) {
    if (keyword == "allOf") result = apply(result, {&part}, depth);
    if (keyword == "anyOf") add_possible(result, apply(shapes, {&part}, depth), depth);
  }
  return result;
}

Shapes SchemaReader::fail_logic(const Shapes& shapes, const Json& schema, const std::string& keyword, int depth) {
  const Json& value = schema[keyword];
  if (keyword == "$ref") return apply(shapes, !Term{&references_.resolve(value)}, depth);
  if (keyword == "const") return apply(shapes, {.json = &value, .negated = true, .is_constant = true}, depth);
  if (keyword == "not") return apply(shapes, {&value}, depth);
  if (keyword == "if") return branch(shapes, schema, /*negated=*/true, depth);
  Shapes result;
  if (keyword == "allOf") {
    for (const Json& part : value) add_possible(result, apply(shapes, !Term{&part}, depth), depth);
  } else if (keyword.starts_with("dependen")) {
    for (const auto& [name, needs] : value.get_ref<const Json::object_t&>()) {
      Shapes having;
      for (const Shape& shape : shapes) add_possible(having, {with_member(shape, name)}, depth);
      if (!needs.is_array()) add_possible(result, apply(having, !Term{&needs}, depth), depth);
      for (size_t at = 0; needs.is_array() && is_restriction("required", needs) && at < needs.size(); ++at) {
        for (const Shape& shape : having) {
          add_possible(result, {without_member(shape, needs[at].get_ref<const std::string&>())}, depth);
        }
      }
    }
  } else {
    result = shapes;
    for (const Json& part : value) {
      result = apply(result, {.json = &part, .negated = true, .is_constant = keyword == "enum"}, depth);
    }
    for (size_t one = 0; keyword == "oneOf" && one < value.size(); ++one) {
      const Shapes meeting = apply(shapes, {&value[one]}, depth);
      for (size_t other = 0; other < one; ++other) add_possible(result, apply(meeting, {&value[other]}, depth), depth);
    }
  }
  return result;
}

Shapes SchemaReader::meet_enum(const Shapes& shapes, const Json& members, int depth) {
  Shapes result;
  for (const Shape& shape : shapes) {
    effort_.spend(50 * members.size());
    std::set<const Json*, ValueOrder> earlier;
    if (shape.members) earlier.insert(shape.members->begin(), shape.members->end());
    Shape scalar = shape;
    scalar.members.emplace();
    for (const Json& member : members) {
      if (member.is_structured()) {
        add_possible(result, meet_constant(shape, member), depth);
      } else if (!shape.members || earlier.contains(&member)) {
        scalar.members->push_back(&member);
      }
    }
    add_possible(result, {std::move(scalar)}, depth);
  }
  return result;
}

Shapes SchemaReader::meet_dependencies(Shapes shapes, const Json& dependencies, int depth) {
  for (const auto& [name, needs] : dependencies.get_ref<const Json::object_t&>()) {
    if (needs.is_array() && is_restriction("required", needs)) {
      for (Shape& shape : shapes) {
        effort_.spend(10 * needs.size());
        for (const Json& other : needs) shape.brings.emplace_back(name, other.get_ref<const std::string&>());
      }
      continue;
    }
    Shapes having;
    for (Shape& shape : std::exchange(shapes, {})) {
      add_possible(having, {with_member(shape, name)}, depth);
      add_possible(shapes, {without_member(std::move(shape), name)}, depth);
    }
    add_possible(shapes, apply(having, {&needs}, depth), depth);
  }
  return shapes;
}

Shapes SchemaReader::meet_one(const Shapes& shapes, const Json& options, int depth) {
  std::vector<Shapes> meeting(options.size());
  for (size_t one = 0; one < options.size(); ++one) {
    add_possible(meeting[one], apply(shapes, {&options[one]}, depth), depth);
  }
  // Most unions tell their options apart by a constant, which spares comparing each with each.
  bool tagged = are_tagged(meeting, std::nullopt, depth);
  if (!meeting.empty() && !meeting.front().empty()) {
    for (const std::string_view name : meeting.front().front().required) {
      tagged = tagged || are_tagged(meeting, name, depth);
    }
  }
  Shapes result;
  for (size_t one = 0; one < options.size(); ++one) {
    for (size_t other = 0; !tagged && other < options.size(); ++other) {
      if (other == one) continue;
      for (Shape& shape : std::exchange(meeting[one], {})) {
        Shapes alone{std::move(shape)};
        Shapes both;
        add_possible(both, apply(alone, {&options[other]}, depth), depth);
        add_possible(meeting[one], both.empty() ? std::move(alone) : apply(alone, !Term{&options[other]}, depth),
                     depth);
      }
    }
    add_possible(result, std::move(meeting[one]), depth);
  }
  return result;
}

// Whether no two options share a constant, which is the value itself or else its member of that name.
bool SchemaReader::are_tagged(const std::vector<Shapes>& options, std::optional<std::string_view> name, int depth) {
  std::map<const Json*, const Shapes*, ValueOrder> owners;
  const auto claim = [&](const Shapes& option, const Shape& tag) {
    effort_.spend(10 * tag.weight());
    return tag.members && std::ranges::all_of(*tag.members, [&](const Json* member) {
             return owners.emplace(member, &option).first->second == &option;
           });
  };
  for (const Shapes& option : options) {
    for (const Shape& shape : option) {
      if (!name) {
        if (!claim(option, shape)) return false;
        continue;
      }
      if (shape.types != kObjectType || std::ranges::count(shape.required, *name) == 0) return false;
      const Shapes* tags = try_shapes_of(terms_of_member(shape, *name), depth);
      if (tags == nullptr || !std::ranges::all_of(*tags, [&](const Shape& tag) { return claim(option, tag); })) {
        return false;
      }
    }
  }
  return true;
}

Shapes SchemaReader::branch(const Shapes& shapes, const Json& schema, bool negated, int depth) {
  Shapes result;
  for (const bool holds : {true, false}) {
    const auto outcome = schema.find(holds ? "then" : "else");
    if (outcome == schema.end() && negated) continue;
    Shapes taken = apply(shapes, {.json = &schema["if"], .negated = !holds}, depth);
    add_possible(result, outcome == schema.end() ? std::move(taken) : apply(taken, {&*outcome, negated}, depth), depth);
  }
  return result;
}

void SchemaReader::add_possible(Shapes& shapes, Shapes more, int depth) {
  const auto has_no_value = [&](const Terms& terms) {
    const Shapes* values = try_shapes_of(terms, depth);
    return values != nullptr && values->empty();
  };
  for (Shape& shape : more) {
    effort_.spend(shape.weight() * (shape.members ? 10 : 1));
    if (shape.members) shape.types &= shape.allowed_members().empty() ? 0 : ~(kArrayType | kObjectType);
    if (shape.numbers.is_empty() && !shape.members) shape.types &= ~kNumberType;
    if (shape.length.is_empty()) shape.types &= ~kStringType;
    if (shape.item_count.is_empty()) shape.types &= ~kArrayType;
    const auto is_impossible = [&](std::string_view name) { return has_no_value(terms_of_member(shape, name)); };
    if ((shape.types & kObjectType) != 0 &&
        (shape.member_count.is_empty() || std::ranges::any_of(shape.required, is_impossible))) {
      shape.types &= ~kObjectType;
    }
    if (shape.types != 0) shapes.push_back(std::move(shape));
  }
  if (shapes.size() > kMaxShapes) {
    fail(ErrorKind::kUnsupported, "'anyOf', 'oneOf', 'not' and 'if' leave more than {} cases for one value",
         kMaxShapes);
  }
}

const Shapes* SchemaReader::try_shapes_of(const Terms& terms, int depth) {
  constexpr int kDeepestLook = 24;
  const auto known = shapes_.find(simplified(terms));
  if (known != shapes_.end()) return known->second ? &*known->second : nullptr;
  return depth < kDeepestLook ? &shapes_of(terms, depth + 4) : nullptr;
}

Terms SchemaReader::terms_in_map(const Json& map, std::optional<std::string_view> name, const NameTest& matches) {
  const auto [place, is_new] = properties_.try_emplace(&map);
  if (is_new) {
    for (const auto& [listed, schema] : listed_in(map, "properties")) {
      place->second.emplace(listed, &schema);
    }
  }
  Terms terms;
  if (name && place->second.contains(*name)) terms.push_back({place->second.at(*name)});
  for (const auto& [pattern, schema] : listed_in(map, "patternProperties")) {
    effort_.spend(30);
    if (matches(pattern)) terms.push_back({&schema});
  }
  if (terms.empty() && map.contains("additionalProperties")) terms.push_back({&map["additionalProperties"]});
  return terms;
}

Terms SchemaReader::terms_of_member(const Shape& shape, std::string_view name) {
  effort_.spend((50 * (shape.maps.size() + 1)) + shape.named.size());
  Terms terms;
  for (const Json* map : shape.maps) {
    std::ranges::copy(terms_in_map(*map, name, test_for(name)), std::back_inserter(terms));
  }
  for (const auto& [named, term] : shape.named) {
    if (named == name) terms.push_back(term);
  }
  return terms;
}

SchemaReader::NameTest SchemaReader::test_for(std::string_view name) {
  return [this, name](const std::string& pattern) {
    const TextSet* texts = find_pattern(pattern, /*negated=*/false);
    return texts != nullptr && texts->holds(name);
  };
}

const TextSet* SchemaReader::find_pattern(const std::string& pattern, bool negated) {
  try {
    return &patterns_.find(pattern, negated);
  } catch (const Error& error) {
    if (!lenient_ || error.kind() == ErrorKind::kTooLarge) throw;
    return nullptr;
  }
}

}  // namespace estafet::grammar
