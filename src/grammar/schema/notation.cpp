#include "grammar/schema/notation.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/json.h"
#include "text/output/markup.h"

namespace estafet::grammar {

const Rule* add_markup(RuleSet& rules, std::string_view markup, std::string_view name, std::string_view type) {
  std::vector<const Rule*> parts;
  std::string text;
  for (const MarkupPiece& piece : pieces_of(markup)) {
    text += piece.text;
    if (piece.hole == Hole::kName) text += name;
    if (piece.hole == Hole::kType) text += type;
    if (piece.hole == Hole::kQuoted) text += type == "string" ? "true" : "false";
    const char* pattern = nullptr;
    if (piece.hole == Hole::kNewline) pattern = "\n?";
    if (piece.hole == Hole::kId) pattern = "[-.\\w]{1,64}";
    if (piece.hole == Hole::kKey) pattern = "[^<>\n]{1,128}";
    if (pattern != nullptr) {
      parts.insert(parts.end(), {rules.literal(std::exchange(text, {})), rules.matching(pattern)});
    }
  }
  if (parts.empty()) return rules.literal(text);
  parts.push_back(rules.literal(text));
  return rules.sequence(std::move(parts));
}

const Rule* add_space(RuleSet& rules, const Spacing& spacing) {
  if (spacing.fixed) return rules.literal("");
  TextSet texts = TextSet::matching_whole(spacing.pattern, rules.effort());
  texts.narrow({repeating({{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}})}, rules.effort());
  return rules.text(std::move(texts));
}

Speller::Speller(RuleSet& rules, const CallFormat* format, const Spacing& spacing)
    : rules_(rules), format_(format), notation_(format != nullptr ? format->notation : Notation::kJson) {
  space_ = add_space(rules, spacing);
  gap_ = spacing.fixed ? rules.literal(" ") : space_;
  if (format == nullptr || format->key.empty()) return;
  constexpr std::string_view kKeyHole = "{key}";
  before_key_ = format->key.substr(0, format->key.find(kKeyHole));
  const std::string_view rest = format->key.substr(before_key_.size() + kKeyHole.size());
  after_key_ = pieces_of(rest).front().text;
  typed_key_ = rest.substr(after_key_.size());
}

bool Speller::has_tags(Place place) const {
  return place == Place::kArguments ? !before_key_.empty() : notation_ == Notation::kElements;
}

bool Speller::has_bare_names(Place place) const {
  return notation_ == Notation::kBareKeys || (notation_ == Notation::kPython && place == Place::kArguments);
}

Place Speller::place_within(Place place) const { return has_tags(place) ? Place::kTagged : Place::kValue; }

const Rule* Speller::in_place(const Rule* inner, Types type, Place place) {
  if (place != Place::kTagged) return inner;
  const auto markup = [&](std::string_view text) {
    const std::string_view name = kTypeNames[std::countr_zero(type)];
    const Rule*& rule = markups_[{text, name}];
    return rule != nullptr ? rule : rule = add_markup(rules_, text, {}, name);
  };
  return rules_.enclosed(markup(typed_key_), inner, markup(format_->value_end));
}

// What may not be in a string that has no escapes, and follows it.
std::string_view Speller::string_end(Place place) const {
  if (place != Place::kTagged) return notation_ == Notation::kBareKeys ? format_->quote : "";
  if (notation_ == Notation::kElements) return before_key_;
  const std::string_view tag = first_text_of(format_->value_end);
  return format_->value_end.substr(0, format_->value_end.find(tag) + tag.size());
}

const Rule* Speller::constants(const std::vector<const Json*>& values, Place place) {
  std::vector<Spelling> spellings;
  std::vector<Value> kept;
  const std::string_view end = string_end(place);
  for (const Json* value : values) {
    std::string text = dump_json(*value);
    rules_.effort().spend(100 + text.size());
    if (value->is_string() && !end.empty()) {
      const auto& inside = value->get_ref<const std::string&>();
      if (inside.find(end) != std::string::npos) continue;
      text = place == Place::kTagged ? inside : fmt::format("{0}{1}{0}", end, inside);
    }
    // Templates print these as Python does, and the parser reads both.
    if ((notation_ == Notation::kPython || place == Place::kTagged) && (value->is_boolean() || value->is_null())) {
      spellings.push_back({value->is_null() ? "None" : (*value == true ? "True" : "False"), kept.size()});
    }
    spellings.push_back({std::move(text), kept.size()});
    kept.push_back(std::make_shared<const Json>(*value));
  }
  return rules_.make<SpellingsRule>(std::move(spellings), std::move(kept));
}

const Rule* Speller::quoted(TextSet texts, std::vector<std::string> reserved) {
  const Rule* text =
      rules_.text(std::move(texts), {.escapes = true, .exits = "\"", .may_be_last = false}, std::move(reserved));
  return rules_.enclosed(rules_.literal("\""), text, rules_.literal("\""));
}

const Rule* Speller::bare(TextSet texts, std::vector<std::string> reserved, std::string_view end) {
  const auto [place, is_new] = without_.try_emplace(std::string(end));
  if (is_new) place->second = TextSet::without({&place->first, 1}, rules_.effort());
  texts.narrow(place->second, rules_.effort());
  return rules_.text(std::move(texts), {.exits = std::string(1, end.front()), .may_be_last = false},
                     std::move(reserved));
}

const Rule* Speller::string(TextSet texts, std::vector<std::string> reserved, Place place) {
  const std::string_view end = string_end(place);
  if (end.empty()) return quoted(std::move(texts), std::move(reserved));
  const Rule* text = bare(std::move(texts), std::move(reserved), end);
  return place == Place::kTagged ? text : rules_.enclosed(rules_.literal(end), text, rules_.literal(end));
}

const Rule* Speller::spaced(std::string_view text) {
  const Rule*& rule = spaced_[text];
  if (rule != nullptr) return rule;
  const bool closes = text == "]" || text == "}";
  return rule =
             closes ? rules_.sequence({space_, rules_.literal(text)}) : rules_.sequence({rules_.literal(text), gap_});
}

Punctuation Speller::punctuation(Types type, Place place) {
  const Rule* none = rules_.literal("");
  if (has_tags(place)) {
    const Rule* lead = type == kArrayType ? rules_.literal(*name("item", place)) : none;
    return {none, lead, lead, none};
  }
  // The head and the tail of such a call have its brackets.
  if (place == Place::kArguments && has_bare_names(place)) return {none, none, spaced(","), none};
  return {rules_.literal(type == kArrayType ? "[" : "{"), space_, spaced(","), spaced(type == kArrayType ? "]" : "}")};
}

std::optional<std::string> Speller::name(std::string_view text, Place place) const {
  if (has_tags(place)) {
    if (text.empty() || text.find_first_of(std::string("<\n") + after_key_.front()) != std::string_view::npos) {
      return std::nullopt;
    }
    return fmt::format("{}{}{}", before_key_, text, after_key_);
  }
  const bool is_word = !text.empty() && text.find_first_of(" \t\r\n\"'<,:=()[]{}") == std::string_view::npos;
  if (!has_bare_names(place)) return dump_json(text) + ':';
  if (notation_ == Notation::kPython) return (is_word ? std::string(text) : dump_json(text)) + '=';
  return fmt::format("{0}{1}{0}:", is_word ? "" : format_->quote, text);
}

const Rule* Speller::other_name(TextSet texts, std::vector<std::string> reserved, Place place) {
  const Rule* none = rules_.literal("");
  if (!has_tags(place) && !has_bare_names(place)) {
    return rules_.enclosed(none, quoted(std::move(texts), std::move(reserved)), rules_.literal(":"));
  }
  const CharacterSet letters{
      {'$', '$'}, {'-', '.'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {0xc0, kLastCharacter}};
  texts.narrow({repeating(letters), {1, 128}}, rules_.effort());
  const std::string_view end = has_tags(place) ? after_key_ : (notation_ == Notation::kPython ? "=" : ":");
  return rules_.enclosed(has_tags(place) ? rules_.literal(before_key_) : none,
                         bare(std::move(texts), std::move(reserved), end), rules_.literal(end));
}

const Rule* Speller::after_name(Place place) {
  return has_tags(place) || has_bare_names(place) ? rules_.literal("") : gap_;
}

}  // namespace estafet::grammar
