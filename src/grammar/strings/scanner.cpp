#include "grammar/strings/scanner.h"

#include <algorithm>
#include <bit>

#include "base/json.h"

namespace estafet::grammar {
namespace {

char32_t block_of_surrogate(char32_t high) { return 0x10000 + ((high - 0xd800) << 10U); }

}  // namespace

bool Scanner::advance(const Language& language, bool escapes, uint8_t byte) {
  switch (awaits_) {
    case Awaits::kCharacter:
      if (byte >= 0x80) return take_utf8(language, byte);
      if (!escapes || (byte >= ' ' && byte != '"' && byte != '\\')) return language.advance(place_, byte);
      awaits_ = Awaits::kEscape;
      bits_ = 0;
      missing_ = 4;
      return byte == '\\' && (may_escape(language) || language.may_advance(place_, {'"', '"'}) ||
                              language.may_advance(place_, {'\\', '\\'}));
    case Awaits::kContinuation:
      return take_utf8(language, byte);
    case Awaits::kEscape:
      return take_escape(language, byte);
    case Awaits::kSecondBackslash:
      awaits_ = Awaits::kSecondU;
      return byte == '\\';
    case Awaits::kSecondU:
      awaits_ = Awaits::kSecondDigit;
      return byte == 'u';
    case Awaits::kDigit:
    case Awaits::kSecondDigit:
      break;
  }
  return take_digit(language, byte);
}

bool Scanner::take_utf8(const Language& language, uint8_t byte) {
  const int ones = std::countl_one(byte);
  if (awaits_ == Awaits::kCharacter) {
    if (ones < 2 || ones > 4) return false;
    awaits_ = Awaits::kContinuation;
    missing_ = ones - 1;
    bits_ = byte & (0x7fU >> ones);
    floor_ = ones == 2 ? 0x80 : (ones == 3 ? 0x800 : 0x10000);
  } else {
    if (ones != 1) return false;
    bits_ = (bits_ << 6U) | (byte & 0x3fU);
    if (--missing_ == 0) return end_character(language, bits_);
  }
  const unsigned open_bits = 6U * missing_;
  return language.may_advance(place_, {std::max<char32_t>(bits_ << open_bits, floor_), ((bits_ + 1) << open_bits) - 1});
}

bool Scanner::take_escape(const Language& language, uint8_t byte) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  if (const size_t at = kLetters.find(static_cast<char>(byte)); at != std::string_view::npos) {
    return end_character(language, kMeanings[at]);
  }
  awaits_ = Awaits::kDigit;
  return byte == 'u' && may_escape(language);
}

bool Scanner::take_digit(const Language& language, uint8_t byte) {
  const size_t digit = std::string_view("0123456789abcdefABCDEF").find(static_cast<char>(byte));
  if (digit == std::string_view::npos) return false;
  bits_ = (bits_ << 4U) | static_cast<char32_t>(digit < 16 ? digit : digit - 6);
  --missing_;
  if (!may_escape(language)) return false;
  if (missing_ > 0) return true;
  if (awaits_ == Awaits::kSecondDigit) return end_character(language, floor_ + (bits_ - 0xdc00));
  if (bits_ < 0xd800 || bits_ > 0xdbff) return end_character(language, bits_);
  awaits_ = Awaits::kSecondBackslash;
  floor_ = block_of_surrogate(bits_);
  bits_ = 0;
  missing_ = 4;
  return true;
}

// Whether the digits so far can become an escape that the language takes.
bool Scanner::may_escape(const Language& language) const {
  const char32_t first = bits_ << (4U * missing_);
  const char32_t last = ((bits_ + 1) << (4U * missing_)) - 1;
  const auto within = [&](char32_t lowest, char32_t highest) {
    return CharacterRange{std::max(first, lowest), std::min(last, highest)};
  };
  if (awaits_ == Awaits::kSecondDigit) {
    const CharacterRange low = within(0xdc00, 0xdfff);
    return low.first <= low.last &&
           language.may_advance(place_, {floor_ + low.first - 0xdc00, floor_ + low.last - 0xdc00});
  }
  const CharacterRange high = within(0xd800, 0xdbff);
  if (high.first <= high.last &&
      language.may_advance(place_, {block_of_surrogate(high.first), block_of_surrogate(high.last + 1) - 1})) {
    return true;
  }
  // Under a pattern, printable ASCII may not be escaped. Otherwise a stray backslash would always be allowed, and
  // would force the model to spell a letter as an escape.
  if (language.takes_any_character()) return language.may_advance(place_, {first, last});
  return language.may_advance(place_, within(0, 0x1f)) || language.may_advance(place_, within(0x7f, 0xffff));
}

bool Scanner::end_character(const Language& language, char32_t point) {
  awaits_ = Awaits::kCharacter;
  return language.advance(place_, point);
}

std::string without_escapes(std::string_view text) {
  if (text.find('\\') == std::string_view::npos) return std::string(text);
  return Json::parse(fmt::format("\"{}\"", text)).get<std::string>();
}

}  // namespace estafet::grammar
