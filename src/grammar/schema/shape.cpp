#include "grammar/schema/shape.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/utf8.h"

namespace estafet::grammar {

Types type_of(const Json& value) {
  if (value.is_structured()) return value.is_array() ? kArrayType : kObjectType;
  if (value.is_null() || value.is_boolean()) return value.is_null() ? kNullType : kBooleanType;
  return value.is_string() ? kStringType : kNumberType;
}

bool Shape::fits(const Json& value) const {
  if ((types & type_of(value)) == 0) return false;
  if (value.is_number()) return numbers.holds(value);
  if (!value.is_string()) return true;
  const auto& text = value.get_ref<const std::string&>();
  const auto holds = [&](const TextSet* texts) { return texts->holds(text); };
  return length.holds(static_cast<int64_t>(count_characters(text))) && std::ranges::all_of(patterns, holds) &&
         std::ranges::all_of(formats, holds);
}

std::vector<const Json*> Shape::allowed_members() const {
  std::set<const Json*, ValueOrder> taken(barred.begin(), barred.end());
  std::vector<const Json*> allowed;
  for (const Json* member : *members) {
    if (fits(*member) && taken.insert(member).second) allowed.push_back(member);
  }
  return allowed;
}

size_t Shape::weight() const {
  return 50 + (members ? members->size() : 0) + barred.size() + patterns.size() + formats.size() + items.size() +
         contains.size() + maps.size() + failed_maps.size() + named.size() + required.size() + brings.size() +
         names.size();
}

bool ValueOrder::operator()(const Json* left, const Json* right) const { return *left < *right; }

}  // namespace estafet::grammar
