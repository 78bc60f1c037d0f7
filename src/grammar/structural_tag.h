#pragma once

#include "base/json_fwd.h"
#include "grammar/rules/rule_set.h"
#include "grammar/schema/notation.h"

namespace estafet::grammar {

// A rule for one of xgrammar's structural tags: an object with `format`, or with `structures` and `triggers`. Nothing
// may follow it. Throws kInvalid with the cause.
const Rule* add_structural_tag(RuleSet& rules, const Json& tag, const Spacing& spacing);

}  // namespace estafet::grammar
