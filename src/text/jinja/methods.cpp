#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

template <Side kSide>
Value str_strip(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [chars] = arguments.bind("chars");
  const auto characters = chars.given() ? std::optional(chars.required().as_string()) : std::nullopt;
  return Value::string(strip(sandbox, self.as_string(), kSide, characters), self.flavor());
}

template <LetterCase kCase>
Value str_case(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return change_case(sandbox, self.as_string(), kCase);
}

template <bool kUpper>
Value str_is_case(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return Value::boolean(has_only_case(sandbox, self.as_string(), kUpper));
}

template <bool (*kPredicate)(char32_t)>
Value str_is_all(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  for (std::string_view rest = self.as_string(); !rest.empty(); sandbox.step()) {
    if (!kPredicate(pop_character(rest))) return Value::boolean(false);
  }
  return Value::boolean(self.truthy());
}

std::string_view window_of(Sandbox& sandbox, const Value& self, const Argument& start, const Argument& end) {
  const Value none = Value::none();
  return get_slice(sandbox, self, start.value_or(none), end.value_or(none), none).as_string();
}

bool has_affix(Sandbox& sandbox, std::string_view text, std::string_view affix, Side side) {
  sandbox.scan(affix.size());
  return side == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value str_has_affix(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [affix, start, end] = arguments.bind("affix", "start", "end");
  const std::string_view text = window_of(sandbox, self, start, end);
  const Value& wanted = affix.required();
  for (const Value choice : wanted.flavor() == Flavor::kTuple ? wanted.as_items() : Items({&wanted, 1})) {
    if (has_affix(sandbox, text, choice.as_string(), kSide)) return Value::boolean(true);
  }
  return Value::boolean(false);
}

template <Side kSide>
Value str_remove_affix(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const std::string_view affix = arguments.only("affix").as_string();
  const std::string_view text = self.as_string();
  if (!has_affix(sandbox, text, affix, kSide)) return self;
  return Value::string(text.substr(kSide == Side::kLeft ? affix.size() : 0, text.size() - affix.size()));
}

size_t find_from(Sandbox& sandbox, std::string_view text, std::string_view part, Side side) {
  return side == Side::kLeft ? find_first(sandbox, text, part) : find_last(sandbox, text, part);
}

template <Side kSide>
Value str_find(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [part, start, end] = arguments.bind("sub", "start", "end");
  const size_t found = find_from(sandbox, window_of(sandbox, self, start, end), part.required().as_string(), kSide);
  if (found == kAbsent) return Value::integer(-1);
  const size_t skipped = offset_of_character(sandbox, self.as_string(), start.integer_or(0));
  return Value::integer(character_count(sandbox, self.as_string().substr(0, skipped + found)));
}

template <Side kSide>
Value str_index(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Value index = str_find<kSide>(sandbox, self, arguments);
  if (index.as_integer() < 0) fail(ErrorKind::kInvalid, "substring not found");
  return index;
}

Value str_count(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [wanted, start, end] = arguments.bind("sub", "start", "end");
  const std::string_view part = wanted.required().as_string();
  std::string_view text = window_of(sandbox, self, start, end);
  if (part.empty()) return Value::integer(character_count(sandbox, text) + 1);
  for (int64_t count = 0;; ++count) {
    const size_t found = find_first(sandbox, text, part);
    if (found == kAbsent) return Value::integer(count);
    text.remove_prefix(found + part.size());
  }
}

// Removes the text on one side of a separator, and the separator. Returns nothing if there is no separator.
std::optional<std::string_view> cut_at(Sandbox& sandbox, std::string_view& text, std::string_view mark, Side side) {
  if (mark.empty()) fail(ErrorKind::kInvalid, "a separator cannot be empty");
  const size_t found = find_from(sandbox, text, mark, side);
  if (found == kAbsent) return std::nullopt;
  const std::string_view before = text.substr(0, found);
  const std::string_view after = text.substr(found + mark.size());
  text = side == Side::kLeft ? after : before;
  return side == Side::kLeft ? before : after;
}

std::optional<std::string_view> cut_word(Sandbox& sandbox, std::string_view& text, Side side) {
  if (text.empty()) return std::nullopt;
  const auto pop = side == Side::kLeft ? pop_character : pop_last_character;
  std::string_view kept = text;
  for (std::string_view rest = text; !rest.empty() && !is_space(pop(rest));) kept = rest;
  const std::string_view word = text.substr(side == Side::kLeft ? 0 : kept.size(), text.size() - kept.size());
  sandbox.decode(word.size());
  text = strip(sandbox, kept, side, std::nullopt);
  return word;
}

template <Side kSide>
Value str_split(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [separator, most] = arguments.bind("sep", "maxsplit");
  std::string_view text = separator.given() ? self.as_string() : strip(sandbox, self.as_string(), kSide, std::nullopt);
  std::vector<Value> pieces;
  while (std::ssize(pieces) != most.integer_or(-1)) {
    const auto piece =
        separator.given() ? cut_at(sandbox, text, separator.string_or(""), kSide) : cut_word(sandbox, text, kSide);
    if (!piece) break;
    sandbox.push(pieces, Value::string(*piece));
  }
  if (separator.given() || !text.empty()) pieces.push_back(Value::string(text));
  if (kSide == Side::kRight) std::ranges::reverse(pieces);
  return sandbox.list(pieces);
}

template <Side kSide>
Value str_partition(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Value separator = arguments.only("sep");
  std::string_view rest = self.as_string();
  std::array parts{self, Value::string(""), Value::string("")};
  if (const auto piece = cut_at(sandbox, rest, separator.as_string(), kSide)) {
    parts = {Value::string(*piece), separator, Value::string(rest)};
  }
  if (kSide == Side::kRight) std::ranges::reverse(parts);
  return sandbox.tuple(parts);
}

Value str_splitlines(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return sandbox.list(split_lines(sandbox, self.as_string(), arguments.bind("keepends")[0].truthy()));
}

Value str_replace(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  return replace(sandbox, self.as_string(), from.required().as_string(), to.required().as_string(),
                 count.integer_or(-1));
}

Value str_join(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Items items = iterate(sandbox, arguments.only("iterable"));
  MarkedText text;
  for (size_t index = 0; index < items.size(); ++index) {
    if (index > 0) sandbox.append(text, self.as_string());
    sandbox.append(text, items[index].as_string());
  }
  return sandbox.string(text);
}

Value str_format(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  return format_braces(sandbox, self.as_string(), arguments);
}

template <Side kSide>
Value str_pad(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind("width", "fillchar");
  if (character_count(sandbox, fill.string_or(" ")) != 1) fail(ErrorKind::kInvalid, "the fill must be one character");
  return pad(sandbox, self.as_string(), width.required().as_integer(), fill.string_or(" "), kSide);
}

Value str_zfill(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const std::string_view text = self.as_string();
  const std::string_view sign = text.substr(0, text.starts_with('-') || text.starts_with('+') ? 1 : 0);
  const int64_t width = std::max<int64_t>(arguments.only("width").as_integer(), 0) - std::ssize(sign);
  const Value digits = pad(sandbox, text.substr(sign.size()), width, "0", Side::kLeft);
  return Value::string(sandbox.concatenate(sign, digits.as_string()));
}

// The methods of Python's str.
const BuiltinTable& string_methods() {
  static const BuiltinTable table{
      {"capitalize", str_case<LetterCase::kCapitalized>},
      {"center", str_pad<Side::kBoth>},
      {"count", str_count},
      {"endswith", str_has_affix<Side::kRight>},
      {"find", str_find<Side::kLeft>},
      {"format", str_format},
      {"index", str_index<Side::kLeft>},
      {"isalnum", str_is_all<is_alphanumeric>},
      {"isalpha", str_is_all<is_letter>},
      {"isdecimal", str_is_all<is_decimal>},
      {"isdigit", str_is_all<is_decimal>},
      {"islower", str_is_case<false>},
      {"isspace", str_is_all<is_space>},
      {"isupper", str_is_case<true>},
      {"join", str_join},
      {"ljust", str_pad<Side::kRight>},
      {"lower", str_case<LetterCase::kLower>},
      {"lstrip", str_strip<Side::kLeft>},
      {"partition", str_partition<Side::kLeft>},
      {"removeprefix", str_remove_affix<Side::kLeft>},
      {"removesuffix", str_remove_affix<Side::kRight>},
      {"replace", str_replace},
      {"rfind", str_find<Side::kRight>},
      {"rindex", str_index<Side::kRight>},
      {"rjust", str_pad<Side::kLeft>},
      {"rpartition", str_partition<Side::kRight>},
      {"rsplit", str_split<Side::kRight>},
      {"rstrip", str_strip<Side::kRight>},
      {"split", str_split<Side::kLeft>},
      {"splitlines", str_splitlines},
      {"startswith", str_has_affix<Side::kLeft>},
      {"strip", str_strip<Side::kBoth>},
      {"title", str_case<LetterCase::kTitle>},
      {"upper", str_case<LetterCase::kUpper>},
      {"zfill", str_zfill},
  };
  return table;
}

Value dict_get(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  return find_member(sandbox, self.as_dict(), key.required()).value_or(fallback.value_or(Value::none()));
}

template <Flavor kView>
Value dict_view(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (kView == Flavor::kItems) return Value::sequence(pairs_of(sandbox, self), kView);
  std::vector<Value> values;
  for (const auto& [key, value] : self.as_dict()) values.push_back(kView == Flavor::kKeys ? key : value);
  return Value::sequence(sandbox.items(values), kView);
}

Value container_copy(Sandbox& /*sandbox*/, const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value list_index(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  const Items items = self.as_items();
  for (size_t index = 0; index < items.size(); ++index) {
    if (equal(sandbox, items[index], wanted)) return Value::integer(static_cast<int64_t>(index));
  }
  fail(ErrorKind::kInvalid, "the value is not in the list");
}

Value list_count(Sandbox& sandbox, const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  int64_t count = 0;
  for (const Value item : self.as_items()) count += equal(sandbox, item, wanted) ? 1 : 0;
  return Value::integer(count);
}

// In these two tables, null marks a method that would change its owner.
const BuiltinTable& dict_methods() {
  static const BuiltinTable table{
      {"clear", nullptr},
      {"copy", container_copy},
      {"get", dict_get},
      {"items", dict_view<Flavor::kItems>},
      {"keys", dict_view<Flavor::kKeys>},
      {"pop", nullptr},
      {"popitem", nullptr},
      {"setdefault", nullptr},
      {"update", nullptr},
      {"values", dict_view<Flavor::kValues>},
  };
  return table;
}

const BuiltinTable& list_methods() {
  static const BuiltinTable table{
      {"append", nullptr}, {"clear", nullptr},    {"copy", container_copy}, {"count", list_count},
      {"extend", nullptr}, {"index", list_index}, {"insert", nullptr},      {"pop", nullptr},
      {"remove", nullptr}, {"reverse", nullptr},  {"sort", nullptr},
  };
  return table;
}

const BuiltinTable* methods_of(const Value& owner) {
  if (owner.is(Type::kString)) return &string_methods();
  if (owner.is(Type::kDict)) return &dict_methods();
  return owner.is(Type::kSequence) ? &list_methods() : nullptr;
}

}  // namespace

std::optional<Value> find_method(Sandbox& sandbox, const Value& owner, std::string_view name) {
  const BuiltinTable* methods = methods_of(owner);
  if (methods == nullptr || !methods->contains(name)) return std::nullopt;
  const Builtin method = methods->at(name);
  if (method == nullptr) return Value::undefined(name, Flavor::kUnsafe);
  return make_function(sandbox,
                       [&sandbox, method, owner](const Arguments& call) { return method(sandbox, owner, call); });
}

}  // namespace estafet::jinja
