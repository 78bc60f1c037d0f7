#pragma once

#include <string>
#include <string_view>

#include "text/chat_template.h"
#include "text/output/formats.h"
#include "text/tokenizer.h"

namespace estafet {

struct OutputFormats {
  const CallFormat* calls = nullptr;           // Hermes's, if the template shows no other
  std::string unread_call;                     // a call as the template prints it, if no format reads that back
  const ReasoningFormat* reasoning = nullptr;  // null if the template shows none
};

// Renders an answer through the template, and takes the formats that read it back. A name narrows the choice to the
// formats that have it, and one of them is then taken in any case. `tokenizer` may be null.
OutputFormats choose_output_formats(const ChatTemplate& chat_template, const Tokenizer* tokenizer,
                                    std::string_view call_name = {}, std::string_view reasoning_name = {});

}  // namespace estafet
