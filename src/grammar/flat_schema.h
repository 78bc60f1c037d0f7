#pragma once

#include <cstddef>
#include <vector>

#include "base/json.h"

namespace estafet::grammar {

// Simplifies the parts of one JSON schema. A flat schema is an object with only keywords that we enforce, each with a
// value of the right type. It has no $ref, allOf or const; `type` is a list, and an empty one admits nothing.
// Everything throws kInvalid, naming the keyword that is wrong or cannot be enforced.
class SchemaFlattener {
 public:
  // The root, which references start from, must outlive it.
  explicit SchemaFlattener(const Json& root) : root_(root) {}

  Json flatten(const Json& schema, int depth = 0);
  // The flat schema of what meets both `flat` and `schema`.
  Json intersect_with(const Json& flat, const Json& schema, int depth = 0);

  // Whether it is certain that nothing which we write for `written` meets `other`. Both are flat.
  bool excludes(const Json& written, const Json& other, int depth = 0);

 private:
  const Json& resolve(const Json& reference) const;

  const Json& root_;
  size_t bytes_read_ = 0;
};

// The members of a flat schema's `enum` that its other keywords allow.
std::vector<Json> allowed_members(const Json& schema);

}  // namespace estafet::grammar
