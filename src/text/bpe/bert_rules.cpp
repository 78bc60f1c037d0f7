#include "text/bpe/bert_rules.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/bpe/unicode.h"

namespace estafet::bpe {
namespace {

using PointRange = std::pair<char32_t, char32_t>;

// `tokenizers` takes these categories from Unicode 8. These ranges hold all the marks, punctuation and format
// characters that have come since, and no older ones.
constexpr auto kAfterUnicode8 = std::to_array<PointRange>({
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8e2},     {0x9fd, 0x9fe},     {0xa76, 0xa76},
    {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},     {0xc77, 0xc77},     {0xc84, 0xc84},
    {0xd00, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},
    {0x180f, 0x1886},   {0x1abf, 0x1aeb},   {0x1b4e, 0x1b4f},   {0x1b7d, 0x1b7f},   {0x1df6, 0x1dfb},
    {0x2e43, 0x2e5d},   {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},   {0xa9bd, 0xa9bd},
    {0x10d24, 0x10f89}, {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111cf, 0x111cf}, {0x1123e, 0x11241},
    {0x1133b, 0x1133b}, {0x113bb, 0x1145e}, {0x11660, 0x1166c}, {0x116b9, 0x116b9}, {0x1182f, 0x11fff},
    {0x12ff1, 0x1612f}, {0x16d6d, 0x16f4f}, {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e6f5},
    {0x1e944, 0x1e95f},
});

constexpr auto kIdeographs = std::to_array<PointRange>({
    {0x3400, 0x4dbf},
    {0x4e00, 0x9fff},
    {0xf900, 0xfaff},
    {0x20000, 0x2a6df},
    {0x2a700, 0x2b81f},
    {0x2b920, 0x2ceaf},
    {0x2f800, 0x2fa1f},
});

bool lies_in(std::span<const PointRange> ranges, char32_t point) {
  if (point < ranges.front().first) return false;
  const auto range = std::ranges::lower_bound(ranges, point, {}, &PointRange::second);
  return range != ranges.end() && range->first <= point;
}

// Exact only for nonspacing marks, punctuation, and control, format and private characters.
utf8proc_category_t category_in_unicode_8(char32_t point) {
  if (point == 0x166d || point == 0x111c9) return UTF8PROC_CATEGORY_PO;
  if (point == 0x1734 || point == 0x1171e) return UTF8PROC_CATEGORY_MN;
  if (lies_in(kAfterUnicode8, point)) return UTF8PROC_CATEGORY_CN;
  return utf8proc_category(static_cast<int32_t>(point));
}

bool is_unprintable(char32_t point) {
  if (point == '\t' || point == '\n' || point == '\r') return false;
  const utf8proc_category_t category = category_in_unicode_8(point);
  return point == kReplacementCharacter || (category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO);
}

// All of ASCII's symbols count.
bool is_bert_punctuation(char32_t point) {
  if (point < 0x80) return std::ispunct(static_cast<int>(point)) != 0;
  const utf8proc_category_t category = category_in_unicode_8(point);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

std::string without_accents(std::string_view text) {
  const std::string decomposed = to_normal_form(text, {});
  std::string result;
  result.reserve(decomposed.size());
  for (std::string_view rest = decomposed; !rest.empty();) {
    const char32_t point = pop_character(rest);
    if (category_in_unicode_8(point) != UTF8PROC_CATEGORY_MN) append_utf8(result, point);
  }
  return result;
}

std::string special_spelling(const Json& config, const char* name, const char* usual) {
  const Json token = config.value(name, Json());
  if (token.is_null()) return usual;
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

}  // namespace

BertNormalizer::BertNormalizer(const Json& config)
    : cleans_(config.value("clean_text", true)),
      parts_ideographs_(config.value("handle_chinese_chars", true)),
      lowers_(config.value("lowercase", true)),
      strips_accents_(config.value("strip_accents", Json()).is_null() ? lowers_
                                                                      : config.at("strip_accents").get<bool>()) {}

std::string BertNormalizer::apply(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const char32_t point = pop_character(text);
    if (cleans_ && is_unprintable(point)) continue;
    const bool apart = parts_ideographs_ && lies_in(kIdeographs, point);
    if (apart) result += ' ';
    append_utf8(result, cleans_ && is_white_space(point) ? U' ' : point);
    if (apart) result += ' ';
  }
  if (strips_accents_) result = without_accents(result);
  return lowers_ ? to_lowercase(result) : result;
}

void split_as_bert(Piece piece, const OnPiece& emit) {
  size_t begin = 0;
  for (size_t at = 0; at < piece.text.size();) {
    const Utf8Character character = decode_utf8(piece.text.substr(at));
    const size_t end = at + character.length;
    const bool is_mark = is_bert_punctuation(character.point);
    if (is_mark || is_white_space(character.point)) {
      if (begin < at) emit(piece.slice(begin, at));
      if (is_mark) emit(piece.slice(at, end));
      begin = end;
    }
    at = end;
  }
  if (begin < piece.text.size()) emit(piece.slice(begin, piece.text.size()));
}

TokenizerFile read_bert_vocabulary(std::string_view text, const Json& config) {
  TokenizerFile file;
  while (!text.empty()) {
    if (count_of(file.ids) == kMaxVocabularySize) fail(ErrorKind::kTooLarge, "more than {} lines", kMaxVocabularySize);
    const std::string_view line = text.substr(0, text.find('\n'));
    file.spellings.push_back(line);
    file.ids.push_back(count_of(file.ids));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  const Vocabulary vocabulary(file.spellings, file.ids);
  Json added = Json::array();
  const auto add_special = [&](const char* name, const char* usual) {
    const std::string spelling = special_spelling(config, name, usual);
    const TokenId token = vocabulary.find(spelling);
    if (token == kNoToken) fail(ErrorKind::kInvalid, "no line has the {} '{}'", name, spelling);
    added.push_back({{"content", spelling}, {"special", true}});
    return Json::array({spelling, token});
  };
  add_special("pad_token", "[PAD]");
  add_special("mask_token", "[MASK]");
  file.tree["model"] = {{"type", "WordPiece"}, {"unk_token", add_special("unk_token", "[UNK]").at(0)}};
  file.tree["post_processor"] = {{"type", "BertProcessing"},
                                 {"cls", add_special("cls_token", "[CLS]")},
                                 {"sep", add_special("sep_token", "[SEP]")}};
  // These take the next ids in turn.
  for (const Json& token : config.value("added_tokens_decoder", Json::object())) added.push_back(token);
  file.tree["added_tokens"] = std::move(added);
  file.tree["normalizer"] = {{"type", "BertNormalizer"},
                             {"lowercase", config.value("do_lower_case", true)},
                             {"handle_chinese_chars", config.value("tokenize_chinese_chars", true)},
                             {"strip_accents", config.value("strip_accents", Json())}};
  file.tree["pre_tokenizer"]["type"] = "BertPreTokenizer";
  file.tree["decoder"]["type"] = "WordPiece";
  return file;
}

}  // namespace estafet::bpe
