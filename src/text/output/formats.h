#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/tokenizer.h"

// How models mark up their reasoning and their tool calls. The parser and the forcing grammar both follow these
// descriptions, whose strings are markup (see markup.h). Of a list, all are read and the first is written.
namespace estafet {

enum class Notation : uint8_t {
  kCallObject,  // one JSON object holds the name and the arguments, in any order
  kJson,        // {"a": "x", "b": [1]}
  kTags,        // each value between `key` and `value_end`: a string as it is, and others as JSON
  kElements,    // the same at every depth, with "item" as the key in a list
  kPython,      // a="x", b=[1]
  kBareKeys,    // a:"x",b:[1], with `quote` for the quotation mark and no escapes
};

// What a template expects of the id of an earlier call.
enum class CallId : uint8_t { kAny, kNineCharacters, kNameAndNumber };

// Calls are written as: open, head, arguments, tail, separator, head, arguments, tail, close.
struct CallFormat {
  std::vector<std::string_view> names;  // vLLM's for the parser; several formats may share one
  std::vector<std::string_view> opens = {""};
  std::vector<std::string_view> heads;
  Notation notation = Notation::kJson;
  std::string_view key;
  std::string_view value_end;
  std::string_view quote;
  std::string_view tail;
  std::string_view separator;
  std::string_view close;
  bool opens_each_call = false;  // the separator then stands between a close and the next open
  bool has_one_call = false;     // the template refuses a message with several
  CallId id = CallId::kAny;
  // Text by which to recognise a template that teaches the format but prints no call. If empty, its tags are used.
  std::vector<std::string_view> hints;
};

// An answer is written as: start, reasoning, end, resume, and then calls or answer_start and the content.
struct ReasoningFormat {
  std::vector<std::string_view> names;  // vLLM's for the parser
  std::string_view start;
  std::string_view end;
  std::string_view resume = "~~";
  std::string_view answer_start;
  // Further markup around the content. A format that has any may also go back to reasoning.
  std::vector<std::string_view> frames;
};

// Where an answer starts.
enum class Reasoning : uint8_t {
  kOff,
  kPossible,  // it may start to reason
  kOpen,      // inside reasoning, which the prompt started
};

std::span<const CallFormat> call_formats();
std::span<const ReasoningFormat> reasoning_formats();

// The first format of that name, which must exist.
const CallFormat& call_format(std::string_view name);
const ReasoningFormat& reasoning_format(std::string_view name);

// A call with one argument, which is a plain string.
std::string example_call(const CallFormat& format, std::string_view name = "function_name",
                         std::string_view key = "argument_name", std::string_view value = "value");

Reasoning reasoning_after(const ReasoningFormat& format, std::string_view prompt);

// The special tokens in a format's markup, which would otherwise be left out of the text.
std::vector<TokenId> find_special_markers(const CallFormat& format, const Tokenizer& tokenizer);
std::vector<TokenId> find_special_markers(const ReasoningFormat& format, const Tokenizer& tokenizer);

}  // namespace estafet
