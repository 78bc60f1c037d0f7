#include "grammar/rules/containers.h"

#include <algorithm>
#include <memory>

#include "base/json.h"

namespace estafet::grammar {

int64_t count_slot_values(const Slot& slot) {
  int64_t values = 0;
  for (const Variant& variant : slot) values = std::max(values, variant.rule->values());
  return values;
}

Barred exhausted_parts(const std::vector<const Json*>& parts, int64_t ways_on) {
  auto exhausted = std::make_shared<std::vector<Value>>();
  if (std::ssize(parts) < ways_on) return exhausted;
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    const auto same = [&](const Json* other) { return *other == **part; };
    if (std::count_if(part, parts.end(), same) == ways_on) exhausted->push_back(std::make_shared<const Json>(**part));
  }
  return exhausted;
}

}  // namespace estafet::grammar
