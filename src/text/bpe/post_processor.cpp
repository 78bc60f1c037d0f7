#include "text/bpe/post_processor.h"

#include <cstdint>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "text/bpe/components.h"
#include "text/bpe/tokenizer_file.h"

namespace estafet::bpe {
namespace {

void wrap_in_template(const Json& config, PostProcessor& processor) {
  std::vector<TokenId> before;
  int texts = 0;
  for (const Json& item : config.at("single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const auto name = item.at("SpecialToken").at("id").get<std::string>();
    for (const Json& id : config.at("special_tokens").at(name).at("ids")) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= uint64_t{kMaxVocabularySize}) {
        fail(ErrorKind::kInvalid, "the special token '{}' needs ids from 0 to {}", name, kMaxVocabularySize - 1);
      }
      (texts == 0 ? before : processor.suffix).push_back(id.get<TokenId>());
    }
  }
  if (texts != 1) fail(ErrorKind::kUnsupported, "the template 'single' must hold the text exactly once");
  processor.prefix.insert(processor.prefix.begin(), before.begin(), before.end());
}

}  // namespace

PostProcessor::PostProcessor(const Json& section) {
  for (const Json* config : flatten_sequence(section, "processors")) {
    const std::string type = component_type(*config);
    if (type == "TemplateProcessing") {
      wrap_in_template(*config, *this);
    } else if (type != "ByteLevel") {  // which changes only offsets
      refuse_component(*config, "TemplateProcessing and ByteLevel");
    }
  }
}

}  // namespace estafet::bpe
