#pragma once

#include <map>
#include <string>

#include "base/json_fwd.h"

namespace estafet::grammar {

// Finds what a $ref points at within one schema, which must outlive it.
class References {
 public:
  explicit References(const Json& root);

  // If it points at nothing, the first gives null and the second throws kInvalid.
  const Json* find(const Json& reference);
  const Json& resolve(const Json& reference);
  // As drafts 4 to 7 have it.
  bool ignores_siblings() const { return ignores_siblings_; }

 private:
  void find_names(const Json& schema);

  const Json& root_;
  bool ignores_siblings_ = false;
  std::map<std::string, const Json*> named_;  // by id or anchor
  std::map<std::string, const Json*> resolved_;
};

}  // namespace estafet::grammar
