#include "text/output/schema_lookup.h"

#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/encodings.h"
#include "base/json.h"

namespace estafet {
namespace {

// Null if it is not there.
const Json& schema_member(const Json& schema, std::string_view name) {
  static const Json none;
  const auto found = schema.find(name);
  return found == schema.end() ? none : *found;
}

// `parts`, and the schemas that they refer to or are made of. Each comes once, so circles end.
std::vector<const Json*> with_subschemas(std::vector<const Json*> parts, const Json& root) {
  std::unordered_set<const Json*> seen(parts.begin(), parts.end());
  const auto add = [&](const Json* part) {
    if (part != nullptr && seen.insert(part).second) parts.push_back(part);
  };
  for (size_t next = 0; next < parts.size(); ++next) {
    const Json& part = *parts[next];
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& option : schema_member(part, keyword)) add(&option);
    }
    add(find_referenced_schema(root, schema_member(part, "$ref")));
  }
  return parts;
}

}  // namespace

const Json* find_referenced_schema(const Json& root, const Json& reference) {
  if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with('#')) return nullptr;
  try {
    return &root.at(Json::json_pointer(percent_decoded(reference.get_ref<const std::string&>()).substr(1)));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

SchemaView::SchemaView(const Json& root) : SchemaView(&root, {&root}) {}

SchemaView::SchemaView(const Json* root, std::vector<const Json*> schemas) : root_(root) {
  if (root != nullptr) parts_ = with_subschemas(std::move(schemas), *root);
}

SchemaView SchemaView::property(const std::string& name) const {
  std::vector<const Json*> schemas;
  for (const Json* object : parts_) {
    const Json& listed = schema_member(schema_member(*object, "properties"), name);
    schemas.push_back(listed.is_null() ? &schema_member(*object, "additionalProperties") : &listed);
    if (!listed.is_null()) continue;
    for (const Json& patterned : schema_member(*object, "patternProperties")) schemas.push_back(&patterned);
  }
  return {root_, std::move(schemas)};
}

SchemaView SchemaView::item(size_t index) const {
  std::vector<const Json*> schemas;
  for (const Json* list : parts_) {
    const Json& items = schema_member(*list, "items");
    const Json& prefix = items.is_array() ? items : schema_member(*list, "prefixItems");
    schemas.push_back(prefix.is_array() && index < prefix.size() ? &prefix[index] : &items);
  }
  return {root_, std::move(schemas)};
}

std::set<std::string> SchemaView::types() const {
  std::set<std::string> types;
  for (const Json* part : parts_) {
    for (const Json& type : schema_member(*part, "type")) {
      if (type.is_string()) types.insert(type.get<std::string>());
    }
    for (const Json& value : schema_member(*part, "enum")) types.insert(value.type_name());
    if (part->contains("const")) types.insert((*part)["const"].type_name());
    if (schema_member(*part, "nullable") == true) types.insert("null");
  }
  return types;
}

bool SchemaView::may_list(const std::string& name) const {
  bool lists_any = false;
  for (const Json* object : parts_) {
    const Json& properties = schema_member(*object, "properties");
    if (properties.contains(name)) return true;
    lists_any = lists_any || !properties.empty();
  }
  return !lists_any;
}

}  // namespace estafet
