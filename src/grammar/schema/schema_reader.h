#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "grammar/effort.h"
#include "grammar/schema/keywords.h"
#include "grammar/schema/references.h"
#include "grammar/schema/shape.h"

namespace estafet::grammar {

// Multiplies out the logic of one schema. It throws an Error that names a keyword which is wrong or cannot be enforced,
// unless it is lenient, and then it leaves that keyword out.
class SchemaReader {
 public:
  // Whether a member's name has a match of this pattern.
  using NameTest = std::function<bool(const std::string& pattern)>;

  SchemaReader(const Json& root, bool lenient, PatternCache& patterns, Effort& effort)
      : references_(root), lenient_(lenient), patterns_(patterns), effort_(effort) {}

  // The same terms without those that say nothing, and with references followed.
  Terms simplified(const Terms& terms);
  // The result lives as long as the reader.
  const Shapes& shapes_of(const Terms& terms, int depth = 0);

  // What one of a shape's maps asks of a member. A name that no map lists is known only by the patterns that it
  // matches.
  Terms terms_in_map(const Json& map, std::optional<std::string_view> name, const NameTest& matches);
  Terms terms_of_member(const Shape& shape, std::string_view name);
  NameTest test_for(std::string_view name);
  // Null if the reader is lenient and the pattern cannot be enforced.
  const TextSet* find_pattern(const std::string& pattern, bool negated);

 private:
  Shapes apply(const Shapes& shapes, Term term, int depth);
  Shapes meet(Shapes shapes, const Json& schema, int depth);
  Shapes meet_logic(const Shapes& shapes, const Json& schema, const std::string& keyword, int depth);
  Shapes fail_logic(const Shapes& shapes, const Json& schema, const std::string& keyword, int depth);
  Shapes meet_enum(const Shapes& shapes, const Json& members, int depth);
  Shapes meet_dependencies(Shapes shapes, const Json& dependencies, int depth);
  Shapes meet_one(const Shapes& shapes, const Json& options, int depth);
  Shapes branch(const Shapes& shapes, const Json& schema, bool negated, int depth);
  bool are_tagged(const std::vector<Shapes>& options, std::optional<std::string_view> name, int depth);

  // Adds those that some value may have.
  void add_possible(Shapes& shapes, Shapes more, int depth);
  // Null if they are still being worked out, or lie too deep to look.
  const Shapes* try_shapes_of(const Terms& terms, int depth);

  References references_;
  bool lenient_;
  PatternCache& patterns_;
  Effort& effort_;
  std::map<Terms, std::optional<Shapes>> shapes_;  // nothing while they are being worked out
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> properties_;
  int64_t expansions_ = 0;
};

}  // namespace estafet::grammar
