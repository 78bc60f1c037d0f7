#pragma once

#include <memory>

#include "http/server.h"
#include "translation/translator.h"

namespace estafet::translation {

// Takes a chat completion's reply, stream or error, and sends `reply` its translation.
http::ReplyPtr translated_reply(std::shared_ptr<Translator> translator, http::ReplyPtr reply);

}  // namespace estafet::translation
