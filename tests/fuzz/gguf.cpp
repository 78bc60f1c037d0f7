#include <memory>

#include "base/json.h"
#include "checkpoint/gguf/model.h"
#include "fuzzing.h"
#include "text/chat/sources.h"
#include "text/gguf_text.h"
#include "text/tokenizer.h"

namespace estafet {

void fuzz(std::string_view input) {
  const auto shared = std::make_shared<const gguf::File>(file_of(input));
  const gguf::File& file = *shared;
  const Json& metadata = file.metadata().json();
  allowing_refusal([&] { Tokenizer::from_gguf(metadata, "input").encode("a bab", true); });
  allowing_refusal([&] { read_gguf_chat_templates(metadata, "input"); });
  allowing_refusal([&] { gguf::translate_sampling_defaults(file); });
  gguf::translate_config(file);
  gguf::open_weights(shared)->unused();
}

}  // namespace estafet
