#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/jinja/sandbox.h"
#include "text/jinja/value.h"

// Reading the parts of a value.
namespace estafet::jinja {

std::optional<Value> find_member(Sandbox& sandbox, std::span<const Member> members, const Value& key);
void set_member(Sandbox& sandbox, std::vector<Member>& members, const Value& key, const Value& value);

// A method or an object's attribute, never a dict's item.
std::optional<Value> find_attribute(Sandbox& sandbox, const Value& owner, std::string_view name);
// `owner.name` prefers an attribute and `owner[key]` an item. What is missing is undefined.
Value get_attribute(Sandbox& sandbox, const Value& owner, std::string_view name);
Value get_item(Sandbox& sandbox, const Value& owner, const Value& key);
// A bound that is left out is None.
Value get_slice(Sandbox& sandbox, const Value& owner, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);
// The caller counts a step for each item that it visits.
Items iterate(Sandbox& sandbox, const Value& value);
// A dict's (key, value) tuples.
Items pairs_of(Sandbox& sandbox, const Value& dict);
int64_t length_of(Sandbox& sandbox, const Value& value);
Value call(const Value& function, const Arguments& arguments);

}  // namespace estafet::jinja
