#include <algorithm>
#include <cstdint>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_file.h"

namespace estafet::tokenizer {
namespace {

using PairItem = PostProcessor::PairItem;

TokenId read_special_id(const Json& id, std::string_view name) {
  if (!id.is_number_integer() || id.get<uint64_t>() >= uint64_t{kMaxVocabularySize}) {
    fail(ErrorKind::kInvalid, "the special token '{}' needs ids from 0 to {}", name, kMaxVocabularySize - 1);
  }
  return id.get<TokenId>();
}

std::vector<PairItem> read_template(const Json& config, const char* which) {
  std::vector<PairItem> items;
  for (const Json& item : config.at(which)) {
    const bool is_text = item.contains("Sequence");
    const Json& piece = item.at(is_text ? "Sequence" : "SpecialToken");
    const auto name = piece.at("id").get<std::string>();
    const auto type = piece.value("type_id", uint8_t{0});
    if (is_text) {
      items.push_back({.text = name == "B" ? 1 : 0, .type = type});
      continue;
    }
    for (const Json& id : config.at("special_tokens").at(name).at("ids")) {
      items.push_back({.token = read_special_id(id, name), .type = type});
    }
  }
  return items;
}

void wrap_in_template(const Json& config, PostProcessor& processor) {
  std::vector<TokenId> before;
  int texts = 0;
  for (const PairItem& item : read_template(config, "single")) {
    if (item.text >= 0) {
      ++texts;
    } else {
      (texts == 0 ? before : processor.suffix).push_back(item.token);
    }
  }
  if (texts != 1) fail(ErrorKind::kUnsupported, "the template 'single' must hold the text exactly once");
  processor.prefix.insert(processor.prefix.begin(), before.begin(), before.end());
  if (!config.contains("pair")) return;
  std::vector<PairItem> pair = read_template(config, "pair");
  const auto holds_once = [&](int text) { return std::ranges::count(pair, text, &PairItem::text) == 1; };
  // Models that are never given a pair may have any template for one.
  if (holds_once(0) && holds_once(1)) processor.pair = std::move(pair);
}

// RoBERTa doubles the separator between two texts, and has one type of token.
void wrap_as_bert(const Json& config, bool is_roberta, PostProcessor& processor) {
  const TokenId first = read_special_id(config.at("cls").at(1), "cls");
  const TokenId separator = read_special_id(config.at("sep").at(1), "sep");
  processor.prefix.insert(processor.prefix.begin(), first);
  processor.suffix.push_back(separator);
  const uint8_t type = is_roberta ? 0 : 1;
  processor.pair = {{.token = first}, {.text = 0}, {.token = separator}};
  if (is_roberta) processor.pair.push_back({.token = separator});
  processor.pair.insert(processor.pair.end(), {{.text = 1, .type = type}, {.token = separator, .type = type}});
}

}  // namespace

PostProcessor::PostProcessor(const Json& section) {
  for (const Json* config : flatten_sequence(section, "processors")) {
    const std::string type = component_type(*config);
    if (type == "TemplateProcessing") {
      wrap_in_template(*config, *this);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      wrap_as_bert(*config, type == "RobertaProcessing", *this);
    } else if (type != "ByteLevel") {  // which changes only offsets
      refuse_component(*config, "TemplateProcessing, BertProcessing, RobertaProcessing and ByteLevel");
    }
  }
}

}  // namespace estafet::tokenizer
