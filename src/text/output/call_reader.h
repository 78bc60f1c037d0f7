#pragma once

#include <memory>
#include <string>

#include "base/json_fwd.h"
#include "text/output/pending_text.h"

namespace estafet {

// Reads the body of one tool call.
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

// An object with `name`, and `arguments` or `parameters`. If no tag marked it as a call, it needs both.
std::unique_ptr<CallReader> json_call_reader(bool tagged);

// A <function=NAME> element, from its name on if `inside_tag`. `schemas`, by tool name, must outlive it or be null.
std::unique_ptr<CallReader> xml_call_reader(const Json* schemas, bool inside_tag);

}  // namespace estafet
