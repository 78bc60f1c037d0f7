#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "grammar/counts.h"
#include "grammar/rules/rule_set.h"
#include "grammar/rules/spellings_rule.h"

namespace estafet::grammar {

// Written as: open, lead, item, separator, item, close.
struct Punctuation {
  const Rule* open = nullptr;
  const Rule* lead = nullptr;
  const Rule* separator = nullptr;
  const Rule* close = nullptr;
};

// A container may have demands that only some of its items need meet, as with `contains`. An item then has a variant
// for each set of them.
struct Variant {
  const Rule* rule = nullptr;
  uint32_t meets = 0;  // a bit for each demand
};
using Slot = std::vector<Variant>;

struct ArrayLayout {
  Punctuation punctuation;
  std::vector<Slot> slots;  // the last stands for all further items
  Counts size;
  bool distinct = false;
  std::vector<Counts> demands;  // how many items meet each
};

struct ObjectLayout {
  struct Member {
    std::string name;
    Slot value;
    bool required = false;
    std::vector<size_t> brings;  // the members that are required beside it
  };
  // Names that are not listed, and whose values are alike.
  struct Others {
    const Rule* name = nullptr;
    Slot value;
  };

  Punctuation punctuation;
  const Rule* after_name = nullptr;
  std::vector<Member> members;
  const SpellingsRule* names = nullptr;  // of the members
  std::vector<Others> others;
  Counts size;
  bool in_order = true;  // the required members
  uint32_t demands = 0;  // some member has to meet each of these bits
};

const Rule* add_array(RuleSet& rules, ArrayLayout layout);
// Other names come only after the required ones.
const Rule* add_object(RuleSet& rules, ObjectLayout layout);

int64_t count_slot_values(const Slot& slot);

// The values that the next item of a container may not have, because every way to finish it would then give a barred
// container. `parts` has that item of each barred container that fits so far, and `ways_on` counts the ways to finish.
Barred exhausted_parts(const std::vector<const Json*>& parts, int64_t ways_on);

}  // namespace estafet::grammar
