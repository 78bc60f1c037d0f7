#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

// Follows a path such as "function.name" or "parts.0". With no path, gives the item itself.
Value follow_path(Sandbox& sandbox, Value item, const Argument& path, const Argument& fallback = {}) {
  sandbox.step();
  if (!path.given()) return item;
  if (!path.required().is(Type::kString)) return get_item(sandbox, item, path.required());
  for (std::string_view rest = path.required().as_string();;) {
    const std::string_view name = rest.substr(0, rest.find('.'));
    sandbox.scan(name.size());
    const std::optional<int64_t> index = to_number<int64_t>(name);
    item = get_item(sandbox, item, index ? Value::integer(*index) : Value::string(name));
    if (item.is(Type::kUndefined) && fallback.given()) item = fallback.required();
    if (name.size() == rest.size()) return item;
    rest.remove_prefix(name.size() + 1);
  }
}

Value fold_case(Sandbox& sandbox, const Value& key, const Argument& case_sensitive) {
  if (case_sensitive.truthy() || !key.is(Type::kString)) return key;
  return change_case(sandbox, key.as_string(), LetterCase::kLower);
}

// Each item under the key by which it is compared.
std::vector<Member> with_keys(Sandbox& sandbox, const Items& items, const Argument& path,
                              const Argument& case_sensitive, const Argument& fallback = {}) {
  sandbox.use_memory(items.size() * sizeof(Member));
  std::vector<Member> keyed;
  for (const Value item : items) {
    keyed.push_back({fold_case(sandbox, follow_path(sandbox, item, path, fallback), case_sensitive), item});
  }
  return keyed;
}

void sort_by_key(Sandbox& sandbox, std::vector<Member>& keyed, bool descending) {
  std::ranges::stable_sort(keyed, [&](const Member& left, const Member& right) {
    if (equal(sandbox, left.key, right.key)) return false;
    const auto order = compare(sandbox, left.key, right.key);
    return descending ? std::is_gt(order) : std::is_lt(order);
  });
}

Value sorted_list(Sandbox& sandbox, std::vector<Member> keyed, bool descending) {
  sort_by_key(sandbox, keyed, descending);
  std::vector<Value> values;
  for (const Member& member : keyed) sandbox.push(values, member.value);
  return sandbox.list(values);
}

Value filter_length(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::integer(length_of(sandbox, self));
}

Value filter_list(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::sequence(iterate(sandbox, self));
}

Value filter_items(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return make_generator(sandbox, self.is(Type::kUndefined) ? Items() : pairs_of(sandbox, self));
}

Value filter_first(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (self.is(Type::kString)) return get_item(sandbox, self, Value::integer(0));
  auto* generator = object_as<Generator>(self);
  const Items items = generator != nullptr ? generator->take(1) : iterate(sandbox, self);
  return items.empty() ? Value() : items[0];
}

Value filter_last(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (self.is(Type::kString)) return get_item(sandbox, self, Value::integer(-1));
  const Items items = iterate(sandbox, self);
  return items.empty() ? Value() : items[items.size() - 1];
}

Value filter_reverse(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (self.is(Type::kString)) return get_slice(sandbox, self, Value::none(), Value::none(), Value::integer(-1));
  const Items items = iterate(sandbox, self).reversed();
  return self.is(Type::kObject) ? Value::sequence(items) : make_generator(sandbox, items);
}

Value filter_join(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [glue, path] = arguments.bind("d", "attribute");
  const std::string_view separator = to_text(sandbox, glue.value_or({}));
  const Items items = iterate(sandbox, self);
  MarkedText text;
  for (size_t index = 0; index < items.size(); ++index) {
    if (index > 0) sandbox.append(text, separator);
    sandbox.append(text, to_text(sandbox, follow_path(sandbox, items[index], path)));
  }
  return sandbox.string(text);
}

Value filter_map(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Items items = self.truthy() ? iterate(sandbox, self) : Items();
  std::vector<Value> values;
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    if (!path.given()) fail(ErrorKind::kInvalid, "map needs a filter or an attribute");
    for (const Value item : items) sandbox.push(values, follow_path(sandbox, item, path, fallback));
  } else {
    const std::string_view filter = arguments.positional[0].as_string();
    const Arguments rest = arguments.after(1);
    for (const Value item : items) sandbox.push(values, apply_filter(sandbox, filter, item, rest));
  }
  return make_generator(sandbox, sandbox.items(values));
}

template <bool kKeep, bool kByAttribute>
Value filter_select(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Arguments test = arguments.after(kByAttribute ? 1 : 0);
  const Argument path{"attribute", kByAttribute ? std::optional(arguments.positional[0]) : std::nullopt};
  const Arguments operands = test.after(test.positional.empty() ? 0 : 1);
  std::vector<Value> values;
  for (const Value item : self.truthy() ? iterate(sandbox, self) : Items()) {
    const Value subject = follow_path(sandbox, item, path);
    const bool passes = test.positional.empty()
                            ? subject.truthy()
                            : apply_test(sandbox, test.positional[0].as_string(), subject, operands);
    if (passes == kKeep) sandbox.push(values, item);
  }
  return make_generator(sandbox, sandbox.items(values));
}

Value filter_sort(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] = arguments.bind("reverse", "case_sensitive", "attribute");
  const auto sorted = [&](const Value& items, const Argument& by) {
    return sorted_list(sandbox, with_keys(sandbox, iterate(sandbox, items), by, case_sensitive), reverse.truthy());
  };
  if (!path.given() || !path.required().is(Type::kString)) return sorted(self, path);
  // "a,b" sorts by b, and then stably by a.
  Value items = self;
  for (std::string_view rest = path.required().as_string();;) {
    const size_t start = rest.rfind(',') + 1;
    sandbox.scan(rest.size() - start);
    items = sorted(items, {path.name, Value::string(rest.substr(start))});
    if (start == 0) return items;
    rest = rest.substr(0, start - 1);
  }
}

Value filter_dictsort(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind("case_sensitive", "by", "reverse");
  const std::string_view part = by.string_or("key");
  if (part != "key" && part != "value") fail(ErrorKind::kInvalid, "dictsort sorts by 'key' or by 'value'");
  const Argument path{"by", Value::integer(part == "key" ? 0 : 1)};
  return sorted_list(sandbox, with_keys(sandbox, pairs_of(sandbox, self), path, case_sensitive), reverse.truthy());
}

Value filter_unique(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  std::vector<Member> seen;
  std::vector<Value> values;
  for (const Member& member : with_keys(sandbox, iterate(sandbox, self), path, case_sensitive)) {
    if (find_member(sandbox, seen, member.key)) continue;
    seen.push_back(member);
    values.push_back(member.value);
  }
  return make_generator(sandbox, sandbox.items(values));
}

template <Operator kBetter>
Value filter_extreme(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  std::optional<Member> best;
  for (const Member& member : with_keys(sandbox, iterate(sandbox, self), path, case_sensitive)) {
    if (!best || apply_operator(sandbox, kBetter, member.key, best->key).truthy()) best = member;
  }
  return best ? best->value : Value();
}

Value filter_sum(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.value_or(Value::integer(0));
  for (const Value item : iterate(sandbox, self)) {
    total = apply_operator(sandbox, Operator::kAdd, total, follow_path(sandbox, item, path));
  }
  return total;
}

Value filter_batch(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [count, filler] = arguments.bind("linecount", "fill_with");
  const int64_t size = count.required().as_integer();
  if (size <= 0) fail(ErrorKind::kInvalid, "a batch's size must be positive");
  std::vector<Value> batches;
  std::vector<Value> batch;
  for (const Value item : iterate(sandbox, self)) {
    sandbox.push(batch, item);
    if (std::ssize(batch) < size) continue;
    batches.push_back(sandbox.list(batch));
    batch.clear();
  }
  while (!batch.empty() && filler.given() && std::ssize(batch) < size) sandbox.push(batch, filler.required());
  if (!batch.empty()) batches.push_back(sandbox.list(batch));
  return make_generator(sandbox, sandbox.items(batches));
}

// The groups are (key, items) tuples, whose parts find_attribute() names.
Value filter_groupby(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [path, fallback, case_sensitive] = arguments.bind("attribute", "default", "case_sensitive");
  std::vector<Member> keyed = with_keys(sandbox, iterate(sandbox, self), path, case_sensitive, fallback);
  sort_by_key(sandbox, keyed, false);
  std::vector<Value> groups;
  std::vector<Value> group;
  for (size_t index = 0; index < keyed.size(); ++index) {
    group.push_back(keyed[index].value);
    if (index + 1 < keyed.size() && equal(sandbox, keyed[index].key, keyed[index + 1].key)) continue;
    groups.push_back(sandbox.pair(follow_path(sandbox, group.front(), path, fallback), sandbox.list(group)));
    group.clear();
  }
  return sandbox.list(groups);
}

}  // namespace

const BuiltinTable& sequence_filters() {
  static const BuiltinTable table{
      {"batch", filter_batch},
      {"count", filter_length},
      {"dictsort", filter_dictsort},
      {"first", filter_first},
      {"groupby", filter_groupby},
      {"items", filter_items},
      {"join", filter_join},
      {"last", filter_last},
      {"length", filter_length},
      {"list", filter_list},
      {"map", filter_map},
      {"max", filter_extreme<Operator::kGreater>},
      {"min", filter_extreme<Operator::kLess>},
      {"reject", filter_select<false, false>},
      {"rejectattr", filter_select<false, true>},
      {"reverse", filter_reverse},
      {"select", filter_select<true, false>},
      {"selectattr", filter_select<true, true>},
      {"sort", filter_sort},
      {"sum", filter_sum},
      {"unique", filter_unique},
  };
  return table;
}

}  // namespace estafet::jinja
