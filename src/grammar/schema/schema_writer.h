#pragma once

#include <cstddef>
#include <map>
#include <tuple>
#include <vector>

#include "base/json_fwd.h"
#include "grammar/rules/rule_set.h"
#include "grammar/schema/keywords.h"
#include "grammar/schema/notation.h"

namespace estafet::grammar {

inline constexpr size_t kMaxSchemaBytes = size_t{256} << 10U;

struct SchemaUse {
  Place place = Place::kValue;  // kArguments for a tool's parameters, whose names may then come in any order
  bool lenient = false;         // what cannot be enforced is left out
  bool any_order = false;       // of the required names
};

// Writes the rules for schemas that share one notation.
class SchemaWriter {
 public:
  // `format` is null for plain JSON.
  SchemaWriter(RuleSet& rules, const CallFormat* format, const Spacing& spacing)
      : rules_(rules), speller_(rules, format, spacing), patterns_(rules.effort()) {}

  // A rule for the documents that meet the schema. It fixes their layout, and admits no invalid one. Throws an Error
  // that names what cannot be enforced.
  const Rule* add(const Json& schema, const SchemaUse& use = {});

 private:
  class Document;
  using StringKey = std::tuple<std::vector<const TextSet*>, std::vector<const TextSet*>, int64_t, int64_t, Place>;

  RuleSet& rules_;
  Speller speller_;
  PatternCache patterns_;
  std::map<StringKey, const Rule*> strings_;
};

}  // namespace estafet::grammar
