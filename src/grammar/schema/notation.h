#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/rules/containers.h"
#include "grammar/rules/rule_set.h"
#include "grammar/rules/text_rule.h"
#include "grammar/schema/shape.h"
#include "text/output/formats.h"

namespace estafet::grammar {

// A rule for markup (see text/output/markup.h), with these texts in its holes for the name and for the type.
const Rule* add_markup(RuleSet& rules, std::string_view markup, std::string_view name = {}, std::string_view type = {});

// How a value is set off from what is around it.
enum class Place : uint8_t {
  kValue,      // as in JSON, or in a language like it
  kArguments,  // the object of a call's arguments
  kTagged,     // between two tags
};

struct Spacing {
  // A regular expression for the space between the parts of JSON.
  std::string pattern = "( |\n[ \t]{0,32})?";
  bool fixed = false;  // one space after a comma or a colon, and none elsewhere
};

// Of what the pattern matches, only what JSON takes for space.
const Rule* add_space(RuleSet& rules, const Spacing& spacing);

// Spells values as JSON does, or as a format of tool calls does.
class Speller {
 public:
  // `format` is null for plain JSON.
  Speller(RuleSet& rules, const CallFormat* format, const Spacing& spacing);

  // The place of the parts of a container.
  Place place_within(Place place) const;
  // A finished rule for a value of one type, from `inner`, which is one of the rules below.
  const Rule* in_place(const Rule* inner, Types type, Place place);

  // `values` all have one type.
  const Rule* constants(const std::vector<const Json*>& values, Place place);
  const Rule* string(TextSet texts, std::vector<std::string> reserved, Place place);
  Punctuation punctuation(Types type, Place place);

  // For the members of an object that is in `place`. A name that cannot be spelled gives nothing.
  std::optional<std::string> name(std::string_view text, Place place) const;
  const Rule* other_name(TextSet texts, std::vector<std::string> reserved, Place place);
  const Rule* after_name(Place place);

 private:
  bool has_tags(Place place) const;
  bool has_bare_names(Place place) const;
  const Rule* spaced(std::string_view text);
  const Rule* quoted(TextSet texts, std::vector<std::string> reserved);
  // Unescaped, and without `end`, which follows it.
  const Rule* bare(TextSet texts, std::vector<std::string> reserved, std::string_view end);
  std::string_view string_end(Place place) const;

  RuleSet& rules_;
  const CallFormat* format_;
  Notation notation_;
  const Rule* space_;
  const Rule* gap_;  // after a comma or a colon
  // A tag format's key, cut at its hole, and then at the hole for a type if it has one.
  std::string_view before_key_;
  std::string_view after_key_;
  std::string_view typed_key_;
  std::map<std::string, TextSet, std::less<>> without_;
  std::map<std::pair<std::string_view, std::string_view>, const Rule*> markups_;
  std::map<std::string_view, const Rule*> spaced_;
};

}  // namespace estafet::grammar
