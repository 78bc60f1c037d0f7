#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/json_fwd.h"

// Reads a JSON schema that nobody has checked, and that may therefore be anything.
namespace estafet {

// What a $ref such as "#/$defs/a%20b" points at within `root`, or null.
const Json* find_referenced_schema(const Json& root, const Json& reference);

// All that a schema says of one value. The root must outlive it.
class SchemaView {
 public:
  // Of a value about which nothing is known.
  SchemaView() = default;
  explicit SchemaView(const Json& root);

  SchemaView property(const std::string& name) const;
  SchemaView item(size_t index) const;

  // The JSON types that the value may have. Empty if the schema does not say.
  std::set<std::string> types() const;
  // Whether it lists this property, or none at all.
  bool may_list(const std::string& name) const;

 private:
  SchemaView(const Json* root, std::vector<const Json*> schemas);

  const Json* root_ = nullptr;
  std::vector<const Json*> parts_;
};

}  // namespace estafet
