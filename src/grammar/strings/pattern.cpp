#include "grammar/strings/pattern.h"

#include <cctype>
#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "base/strings.h"
#include "base/utf8.h"

namespace estafet::grammar {
namespace {

using PatternKind = Pattern::Kind;

Pattern pattern_of(CharacterSet characters) {
  return {.kind = PatternKind::kCharacter, .characters = std::move(characters)};
}

Pattern pattern_around(PatternKind kind, Pattern part) {
  Pattern pattern{.kind = kind};
  pattern.parts.push_back(std::move(part));
  return pattern;
}

class PatternParser {
 public:
  PatternParser(std::string_view text, Effort& effort) : whole_(text), rest_(text), effort_(effort) {}

  Pattern parse() {
    Pattern pattern = parse_choice(0);
    if (!rest_.empty()) refuse("a ) that closes nothing");
    return pattern;
  }

 private:
  static constexpr int kMaxDepth = 100;

  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorKind::kInvalid, "the pattern '{:.80}' has {}", whole_, problem);
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view take_through(char end) {
    const size_t length = rest_.find(end);
    if (length == std::string_view::npos) refuse(fmt::format("no closing {}", end));
    return std::exchange(rest_, rest_.substr(length + 1)).substr(0, length);
  }

  Pattern parse_choice(int depth) {
    if (depth > kMaxDepth) refuse(fmt::format("groups more than {} deep", kMaxDepth));
    Pattern choice{.kind = PatternKind::kChoice};
    do {
      Pattern& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
        sequence.parts.push_back(with_quantifier(parse_atom(depth)));
      }
      if (sequence.parts.size() == 1) sequence = Pattern(std::move(sequence.parts.front()));
    } while (skip("|"));
    return choice.parts.size() == 1 ? std::move(choice.parts.front()) : std::move(choice);
  }

  // A brace that starts no count is an ordinary character.
  std::optional<Counts> parse_counts() {
    if (skip("*")) return Counts{};
    if (skip("+")) return Counts{.lowest = 1};
    if (skip("?")) return Counts{.highest = 1};
    const size_t end = rest_.starts_with('{') ? rest_.find_first_not_of("0123456789,", 1) : std::string_view::npos;
    if (end == std::string_view::npos || rest_[end] != '}') return std::nullopt;
    const std::string_view inside = rest_.substr(1, end - 1);
    const size_t comma = inside.find(',');
    const std::string_view high = comma == std::string_view::npos ? inside : inside.substr(comma + 1);
    const auto lowest = comma == 0 ? 0 : parse_exactly<int64_t>(inside.substr(0, comma));
    const auto highest = high.empty() ? Counts::kUnbounded : parse_exactly<int64_t>(high);
    if (!lowest || !highest) return std::nullopt;
    rest_.remove_prefix(end + 1);
    const Counts counts{*lowest, std::min(*highest, Counts::kUnbounded)};
    if (counts.is_empty()) refuse("a count whose bounds are out of order");
    return counts;
  }

  Pattern with_quantifier(Pattern atom) {
    const std::optional<Counts> counts = parse_counts();
    if (!counts) return atom;
    skip("?");
    Pattern repeat = pattern_around(PatternKind::kRepeat, std::move(atom));
    repeat.counts = *counts;
    return repeat;
  }

  Pattern parse_atom(int depth) {
    if (skip("(")) return parse_group(depth);
    if (skip("^") || skip("\\A")) return {.kind = PatternKind::kStart};
    if (skip("$") || skip("\\Z") || skip("\\z")) return {.kind = PatternKind::kEnd};
    if (skip("\\b")) return {.kind = PatternKind::kWordBoundary};
    if (skip("\\B")) return {.kind = PatternKind::kWordBoundary, .negated = true};
    if (skip(".")) {
      return pattern_of(
          all_but(dot_takes_all_ ? CharacterSet() : CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    }
    if (skip("[")) return pattern_of(parse_class());
    if (rest_.find_first_of("*+?") == 0) refuse("a quantifier with nothing to repeat");
    return pattern_of(cased(parse_member()));
  }

  Pattern parse_group(int depth) {
    const std::pair outer_flags(ignores_case_, dot_takes_all_);
    const bool negated = skip("?!");
    const bool looks_ahead = negated || skip("?=");
    if (!looks_ahead && skip("?")) {
      if (skip("<=") || skip("<!")) refuse("a lookbehind, which is not supported");
      if (skip("<") || skip("P<")) {
        take_through('>');
      } else if (!parse_flags()) {
        return {};
      }
    }
    Pattern inner = parse_choice(depth + 1);
    if (!skip(")")) refuse("no closing )");
    std::tie(ignores_case_, dot_takes_all_) = outer_flags;
    if (!looks_ahead) return inner;
    Pattern lookahead = pattern_around(PatternKind::kLookahead, std::move(inner));
    lookahead.negated = negated;
    return lookahead;
  }

  // False if they stand alone, and hold for what follows.
  bool parse_flags() {
    while (!skip(":")) {
      if (skip(")")) return false;
      if (skip("i")) {
        ignores_case_ = true;
      } else if (skip("s")) {
        dot_takes_all_ = true;
      } else if (!skip("u")) {
        refuse("a kind of group that is not supported");
      }
    }
    return true;
  }

  CharacterSet cased(const CharacterSet& set) { return ignores_case_ ? in_either_case(set, effort_) : set; }

  CharacterSet parse_class() {
    const bool negated = skip("^");
    std::vector<CharacterRange> ranges;
    while (!skip("]")) {
      if (rest_.empty()) refuse("no closing ]");
      CharacterSet members = parse_member();
      const auto is_one = [](const CharacterSet& set) { return set.size() == 1 && set[0].first == set[0].last; };
      if (is_one(members) && rest_.size() > 1 && rest_[1] != ']' && skip("-")) {
        const CharacterSet last = parse_member();
        if (is_one(last) && last[0].first < members[0].first) refuse("a range whose ends are out of order");
        members.push_back(is_one(last) ? CharacterRange{members[0].first, last[0].last} : CharacterRange{'-', '-'});
        members.insert(members.end(), last.begin(), last.end());
      }
      ranges.insert(ranges.end(), members.begin(), members.end());
    }
    const CharacterSet set = cased(character_set(std::move(ranges)));
    return negated ? all_but(set) : set;
  }

  CharacterSet parse_member() {
    char32_t point = pop_character(rest_);
    if (point != '\\') return {{point, point}};
    if (rest_.empty()) refuse("a backslash at its end");
    point = pop_character(rest_);
    const bool negated = point == 'D' || point == 'W' || point == 'S' || point == 'P';
    if (const std::optional<CharacterSet> set = parse_named_set(negated ? point - 'A' + 'a' : point)) {
      return negated ? all_but(*set) : *set;
    }
    point = parse_escaped(point);
    return {{point, point}};
  }

  std::optional<CharacterSet> parse_named_set(char32_t letter) {
    if (letter == 'd') return CharacterSet{{'0', '9'}};
    if (letter == 'w') return word_characters();
    if (letter == 's') {
      return CharacterSet{{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
                          {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}};
    }
    if (letter != 'p') return std::nullopt;
    const std::string_view name =
        skip("{") ? take_through('}') : std::exchange(rest_, rest_.substr(rest_.empty() ? 0 : 1)).substr(0, 1);
    const auto [place, is_new] = properties_.try_emplace(name);
    if (is_new) place->second = with_property(name, effort_);
    return place->second;
  }

  char32_t parse_escaped(char32_t letter) {
    constexpr std::u32string_view kLetters = U"0btnvfr";
    constexpr std::u32string_view kMeanings(U"\0\b\t\n\v\f\r", kLetters.size());
    if (const size_t at = kLetters.find(letter); at != std::u32string_view::npos) return kMeanings[at];
    if (letter == 'c' && !rest_.empty()) return pop_character(rest_) % 32;
    if (letter == 'x' || letter == 'U') return parse_hex(letter == 'x' ? 2 : 8);
    if (letter == 'u') {
      const char32_t high = parse_hex(4);
      if (high < 0xd800 || high > 0xdbff || !(rest_.starts_with("\\ud") || rest_.starts_with("\\uD"))) return high;
      rest_.remove_prefix(2);
      return 0x10000 + ((high & 0x3ffU) << 10U) + (parse_hex(4) & 0x3ffU);
    }
    if (letter == 'k' || (letter >= '1' && letter <= '9')) refuse("a backreference, which is not supported");
    if (letter < 0x80 && std::isalpha(static_cast<int>(letter)) != 0) refuse("an escape that is not known");
    return letter;
  }

  char32_t parse_hex(size_t count) {
    const bool braced = skip("{");
    if (!braced && rest_.size() < count) refuse("an escape with too few digits");
    const std::string_view digits =
        braced ? take_through('}') : std::exchange(rest_, rest_.substr(count)).substr(0, count);
    uint32_t point = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), point, 16);
    if (error != std::errc() || end != digits.data() + digits.size() || point > kLastCharacter) {
      refuse("an escape that is no character");
    }
    return point;
  }

  std::string_view whole_;
  std::string_view rest_;
  Effort& effort_;
  bool ignores_case_ = false;
  bool dot_takes_all_ = false;
  std::map<std::string_view, CharacterSet> properties_;
};

}  // namespace

Pattern parse_pattern(std::string_view text, Effort& effort) {
  if (text.size() > kMaxPatternBytes) {
    fail(ErrorKind::kInvalid, "a pattern has {} bytes; the limit is {}", text.size(), kMaxPatternBytes);
  }
  effort.spend(10 * text.size());
  return PatternParser(text, effort).parse();
}

Pattern literal_pattern(std::string_view text) {
  Pattern sequence;
  while (!text.empty()) {
    const char32_t point = pop_character(text);
    sequence.parts.push_back(pattern_of({{point, point}}));
  }
  return sequence;
}

const CharacterSet& word_characters() {
  static const CharacterSet set{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return set;
}

}  // namespace estafet::grammar
