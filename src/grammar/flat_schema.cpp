#include "grammar/flat_schema.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "grammar/keywords.h"
#include "grammar/numbers.h"
#include "text/output/schema_lookup.h"

namespace estafet::grammar {
namespace {

constexpr int kMaxReferenceDepth = 64;
constexpr size_t kMaxBytesRead = size_t{8} << 20U;  // a reference counts each time that it is followed

bool holds(const Json& list, const Json& item) { return std::find(list.begin(), list.end(), item) != list.end(); }

Json both(const Json& left, const Json& right) {
  if (left == true) return right;
  return right == true ? left : Json{{"allOf", Json::array({left, right})}};
}

bool admits_type(const Json& types, const Json& type) {
  return holds(types, type) || (type == "integer" && holds(types, "number"));
}

// Each side's additionalProperties governs the names that only the other side lists.
Json joint_properties(const Json& left, const Json& right) {
  const Json ours = left.value("properties", Json::object());
  const Json theirs = right.value("properties", Json::object());
  const Json our_rest = left.value("additionalProperties", Json(true));
  const Json their_rest = right.value("additionalProperties", Json(true));
  Json joint = Json::object();
  for (const auto& [name, schema] : ours.items()) joint[name] = both(schema, theirs.value(name, their_rest));
  for (const auto& [name, schema] : theirs.items()) joint.emplace(name, both(our_rest, schema));
  return joint;
}

Json joint_operand(const std::string& name, const Json& left, const Json& right) {
  if (left == right) return left;
  if (name.starts_with("min") || name == "exclusiveMinimum") return std::max(left, right);
  if (name.starts_with("max") || name == "exclusiveMaximum") return std::min(left, right);
  if (name == "items" || name == "additionalProperties" || name == "propertyNames") return both(left, right);
  Json joint = Json::array();
  if (name == "enum") {
    std::copy_if(left.begin(), left.end(), std::back_inserter(joint), [&](auto& item) { return holds(right, item); });
  } else if (name == "required" || name == "type") {
    for (const Json* side : {&left, &right}) {
      for (const Json& item : *side) {
        const bool kept = name == "required" || (admits_type(left, item) && admits_type(right, item));
        if (kept && !holds(joint, item)) joint.push_back(item);
      }
    }
  } else if (name == "anyOf") {
    for (const Json& option : left) joint.push_back(both(option, Json{{"anyOf", right}}));
  } else {
    fail(ErrorKind::kInvalid, "'{}' is not supported twice for one value, as through allOf or $ref", name);
  }
  return joint;
}

// One keyword changes what the other applies to, but only within its own schema.
void check_apart(const Json& left, const Json& right, const char* one, const char* other) {
  if ((left.contains(one) && right.contains(other)) || (left.contains(other) && right.contains(one))) {
    fail(ErrorKind::kInvalid, "'{}' and '{}' are supported only in one schema, not through allOf or $ref", one, other);
  }
}

Json intersect(Json left, const Json& right) {
  check_apart(left, right, "prefixItems", "items");
  check_apart(left, right, "patternProperties", "additionalProperties");
  if (left.contains("properties") || right.contains("properties")) {
    Json properties = joint_properties(left, right);
    left["properties"] = std::move(properties);
  }
  for (const auto& [name, value] : right.items()) {
    if (name == "properties") continue;
    Json joint = left.contains(name) ? joint_operand(name, left[name], value) : value;
    left[name] = std::move(joint);
  }
  return left;
}

std::string type_of(const Json& value) {
  return value.is_number() && std::fmod(value.get<double>(), 1) == 0 ? "integer" : value.type_name();
}

bool member_fits(const Json& schema, const Json& value) {
  if (schema.contains("type") && !admits_type(schema["type"], type_of(value))) return false;
  if (value.is_number()) return number_fits(schema, value);
  for (const auto& [keyword, operand] : schema.items()) {
    if (type_restricted_by(keyword) == value.type_name() && !keyword.ends_with("Length") && keyword != "format") {
      fail(ErrorKind::kInvalid, "'{}' is not supported beside 'enum' or 'const'", keyword);
    }
  }
  if (!value.is_string()) return true;
  const auto length = static_cast<double>(count_characters(value.get_ref<const std::string&>()));
  return length >= schema.value("minLength", length) && length <= schema.value("maxLength", length);
}

}  // namespace

Json SchemaFlattener::flatten(const Json& schema, int depth) {
  bytes_read_ += dump_json(schema).size();
  if (bytes_read_ > kMaxBytesRead) fail(ErrorKind::kInvalid, "'$ref' and 'allOf' expand past {} bytes", kMaxBytesRead);
  if (depth > kMaxReferenceDepth) {
    fail(ErrorKind::kInvalid, "'$ref' goes in a circle, or more than {} steps deep", kMaxReferenceDepth);
  }
  if (schema.is_boolean()) return schema == true ? Json::object() : Json{{"type", Json::array()}};
  if (!schema.is_object()) fail(ErrorKind::kInvalid, "{:.80} is not a schema", dump_json(schema));

  Json flat = own_keywords(schema);
  if (schema.contains("const")) flat = intersect(std::move(flat), {{"enum", Json::array({schema["const"]})}});
  if (schema.contains("$ref")) flat = intersect(std::move(flat), flatten(resolve(schema["$ref"]), depth + 1));
  if (!schema.contains("allOf")) return flat;
  if (!schema["allOf"].is_array()) fail(ErrorKind::kInvalid, "'allOf' must be a list");
  for (const Json& part : schema["allOf"]) flat = intersect_with(flat, part, depth + 1);
  return flat;
}

Json SchemaFlattener::intersect_with(const Json& flat, const Json& schema, int depth) {
  bytes_read_ += dump_json(flat).size();
  return intersect(flat, flatten(schema, depth));
}

const Json& SchemaFlattener::resolve(const Json& reference) const {
  if (const Json* schema = find_referenced_schema(root_, reference)) return *schema;
  fail(ErrorKind::kInvalid, "'$ref' {:.80} points at nothing; it is supported only within the schema, as '#/...'",
       dump_json(reference));
}

bool SchemaFlattener::excludes(const Json& written, const Json& other, int depth) {
  constexpr int kMostLevels = 2;
  if (written.contains("enum")) {
    return std::ranges::none_of(allowed_members(written), [&](const Json& value) {
      return (!other.contains("enum") || holds(other["enum"], value)) && member_fits(other, value);
    });
  }
  const auto properties_differ = [&] {
    const Json ours = written.value("properties", Json::object());
    const Json theirs = other.value("properties", Json::object());
    const Json needed = written.value("required", Json::array());
    const bool closed = !ours.empty() && !written.contains("anyOf") && !written.contains("oneOf");
    for (const Json& name : other.value("required", Json::array())) {
      if (closed && !ours.contains(name.get<std::string>()) && !holds(needed, name)) return true;
    }
    return depth < kMostLevels &&
           std::ranges::any_of(
               needed,
               [&](const Json& item) {
                 const auto name = item.get<std::string>();
                 if (!theirs.contains(name)) {
                   return other.value("additionalProperties", Json()) == false && !other.contains("patternProperties");
                 }
                 return ours.contains(name) && excludes(flatten(ours[name]), flatten(theirs[name]), depth + 1);
               });
  };
  if (!written.contains("type") && (written.contains("anyOf") || written.contains("oneOf"))) return false;
  return std::ranges::all_of(types_to_write(written), [&](const std::string& type) {
    const bool numeric = type == "number" || type == "integer";
    if (other.contains("type") && !admits_type(other["type"], numeric ? "integer" : type)) return true;
    return numeric ? has_empty_range(intersect(written, other)) : type == "object" && properties_differ();
  });
}

std::vector<Json> allowed_members(const Json& schema) {
  std::vector<Json> members;
  for (const Json& value : schema["enum"]) {
    if (member_fits(schema, value)) members.push_back(value);
  }
  return members;
}

}  // namespace estafet::grammar
