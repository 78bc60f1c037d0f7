#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "grammar/rules/rule.h"

namespace estafet::grammar {

struct Spelling {
  std::string text;
  size_t index = 0;  // of its alternative, which may have several spellings
};

// One of some fixed texts: a literal, the members of an enum, or the names of an object.
class SpellingsRule final : public Leaf {
 public:
  // `values` are those of the alternatives, if they have any.
  explicit SpellingsRule(std::vector<Spelling> spellings, std::vector<Value> values = {});

  void start(Run& run, const Next& next, const Barred& barred) const override;
  // With only the alternatives that are set in `allowed`, or all if that is null.
  void start_among(Run& run, const Next& next, std::shared_ptr<const std::vector<bool>> allowed) const;
  void take(Run& run, const Path& path, uint8_t byte) const override;

 private:
  int64_t count_values() const override;
  void go_on(Run& run, const Path& path, uint32_t first, uint32_t last) const;

  std::vector<Spelling> spellings_;  // in the order of their bytes
  std::vector<Value> values_;
};

}  // namespace estafet::grammar
