#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "grammar/rules/rule_set.h"
#include "grammar/rules/text_rule.h"

// Rules for text that allows most tokens, and whose masks are quick only because it is known what follows.
namespace estafet::grammar {

// Text that nothing follows.
inline const Rule* add_last_text(RuleSet& rules, TextSet texts) {
  return rules.make<TextRule>(std::make_shared<const Language>(std::move(texts), rules.effort()),
                              TextStyle{.exits = ""});
}

// Text that one of `markers` follows. None is empty.
inline const Rule* add_text_before(RuleSet& rules, TextSet texts, std::span<const std::string> markers) {
  std::string exits;
  for (const std::string& marker : markers) exits += marker.front();
  return rules.make<TextRule>(std::make_shared<const Language>(std::move(texts), rules.effort()),
                              TextStyle{.exits = exits, .may_be_last = false});
}

}  // namespace estafet::grammar
