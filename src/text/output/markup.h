#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Markup is the text that a model writes around a call or its reasoning, with holes such as {name} for the parts that
// vary. A ~ is a newline that some models write and others leave out. A reader takes any space for any other.
namespace estafet {

enum class Hole : uint8_t {
  kNone,
  kName,     // {name}: of the tool
  kId,       // {id}: a word that says nothing
  kKey,      // {key}: an argument's name
  kType,     // {type}: its JSON type
  kQuoted,   // {quoted}: "true" if it is a string, else "false"
  kAny,      // {any}: what else is on the line; nothing is written for it
  kNewline,  // ~
};

struct MarkupPiece {
  std::string_view text;  // empty for a hole
  Hole hole = Hole::kNone;
};

std::vector<MarkupPiece> pieces_of(std::string_view markup);

// Its text before the first hole, without outer space.
std::string_view first_text_of(std::string_view markup);

// Whether it starts with a tag that prose does not have. Other markup counts only at the start of a message.
bool starts_with_tag(std::string_view markup);

struct MarkupMatch {
  enum class Outcome : uint8_t {
    kNo,
    kYes,
    kUnknown,  // more text will tell
    kCut,      // the text has ended inside it
  };

  Outcome outcome = Outcome::kNo;
  size_t length = 0;
  std::string name;
  std::string id;
  std::string key;
  std::string type;  // "string" for a {quoted} that is true

  bool found() const { return outcome == Outcome::kYes; }
  bool is_unknown() const { return outcome == Outcome::kUnknown; }
  bool is_cut() const { return outcome == Outcome::kCut; }
  bool failed() const { return outcome == Outcome::kNo; }
};

// Whether `text` starts with the markup, whose own outer space is left aside. Empty markup never matches. It looks at a
// bounded stretch of the text. `ended` says that no more will come.
MarkupMatch match_markup(std::string_view markup, std::string_view text, bool ended);
// The same, after a little space or none.
MarkupMatch match_after_space(std::string_view markup, std::string_view text, bool ended);

}  // namespace estafet
