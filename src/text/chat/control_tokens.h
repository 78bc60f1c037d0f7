#pragma once

#include <vector>

#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace estafet {

// By id, the added tokens that give a prompt its structure. Those that are only short for common text, such as runs of
// spaces or HTML tags, are not among them.
std::vector<bool> find_control_tokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template);

}  // namespace estafet
