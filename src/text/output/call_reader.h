#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "text/output/formats.h"
#include "text/output/pending_text.h"
#include "text/output/schema_lookup.h"

namespace estafet {

// Reads the arguments of one tool call, and gives them as the text of a JSON object.
class CallReader {
 public:
  struct Progress {
    // Given once, when it is certain that this is a call. Arguments never come before it.
    std::string name;
    std::string arguments;
    // If no name has come by then, it was no call.
    bool ended = false;
  };

  virtual ~CallReader() = default;

  // Takes what it can of `text`.
  virtual Progress read(PendingText& text) = 0;
};

// What a reader knows once the head of a call has been read.
struct CallStart {
  const CallFormat* format = nullptr;
  std::string name;
  SchemaView parameters;
  bool forced = false;  // a grammar writes the call, so nothing in it is a slip to repair
};

// An object with the name and the arguments. If no tag marked it as a call, it needs both.
std::unique_ptr<CallReader> call_object_reader(bool tagged);

// A reader for each of the other notations.
std::unique_ptr<CallReader> json_reader(CallStart call);
std::unique_ptr<CallReader> tag_reader(CallStart call);
std::unique_ptr<CallReader> element_reader(CallStart call);
std::unique_ptr<CallReader> literal_reader(CallStart call);

// Adds text to the inside of a JSON string. It may be part of a character.
void append_escaped(std::string& json, std::string_view text);

// JSON for a value that a model wrote with no quotes to tell its type. `types` are those that the schema allows, or
// empty if it does not say.
std::string typed_value(std::string_view text, const std::set<std::string>& types);

}  // namespace estafet
