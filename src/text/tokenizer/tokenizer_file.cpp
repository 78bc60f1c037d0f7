#include "text/tokenizer/tokenizer_file.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace estafet::tokenizer {
namespace {

[[noreturn]] void refuse_merge() { fail(ErrorKind::kInvalid, "an entry of model.merges is not two tokens"); }

[[noreturn]] void refuse_scored_piece() {
  fail(ErrorKind::kInvalid, "an entry of model.vocab is not a piece and its score");
}

// Reads a score as `tokenizers` does: it rounds the digits to a double, and then divides by a power of ten. That can
// change the last bit, which decides between Unigram cuts whose sums would otherwise tie, such as those of "00000".
double rounded_twice(double value, std::string_view text) {
  constexpr size_t kMostDigits = 19;
  const size_t point = text.find('.');
  if (point == std::string_view::npos || text.find_first_of("eE") != std::string_view::npos) return value;
  std::string digits;
  std::ranges::copy_if(text, std::back_inserter(digits), [](char digit) { return digit >= '0'; });
  if (digits.size() > kMostDigits) return value;
  double divisor = 1;
  for (size_t at = point + 1; at < text.size(); ++at) divisor *= 10;
  return std::copysign(static_cast<double>(std::stoull(digits)) / divisor, value);
}

class FileReader final : public Json::json_sax_t {
 public:
  explicit FileReader(TokenizerFile& file) : file_(file) {}

  bool null() override { return add_value(nullptr); }
  bool boolean(bool value) override { return add_value(value); }
  bool binary(binary_t& /*value*/) override { return add_value(nullptr); }
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool end_object() override { return close(); }

  bool key(string_t& name) override {
    key_ = name;
    return true;
  }

  bool number_integer(number_integer_t value) override {
    return place_ == Place::kScoredPiece ? add_score(static_cast<double>(value)) : add_value(value);
  }

  bool number_float(number_float_t value, const string_t& text) override {
    return place_ == Place::kScoredPiece ? add_score(rounded_twice(value, text)) : add_value(value);
  }

  bool number_unsigned(number_unsigned_t value) override {
    if (place_ == Place::kScoredPiece) return add_score(static_cast<double>(value));
    if (place_ != Place::kVocabulary || std::cmp_greater_equal(value, kMaxVocabularySize)) return add_value(value);
    file_.spellings.push_back(key_);
    file_.ids.push_back(static_cast<TokenId>(value));
    return true;
  }

  bool string(string_t& value) override {
    if (place_ == Place::kMergePair) {
      file_.merges.push_back(value);
    } else if (place_ == Place::kMerges) {
      file_.add_merge_line(value);
    } else if (place_ == Place::kScoredPiece) {
      file_.spellings.push_back(value);
    } else {
      add_value(value);
    }
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (place_ == Place::kScoredPieces) {
      place_ = Place::kScoredPiece;
      return true;
    }
    if (place_ != Place::kMerges) return open(Json::array());
    place_ = Place::kMergePair;
    pair_start_ = file_.merges.size();
    return true;
  }

  bool end_array() override {
    if (place_ == Place::kScoredPiece) return close_scored_piece();
    if (place_ != Place::kMergePair) return close();
    if (file_.merges.size() != pair_start_ + 2) refuse_merge();
    place_ = Place::kMerges;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail(ErrorKind::kInvalid, "not valid JSON at byte {}; if the file is cut short, download it again", position);
  }

 private:
  enum class Place : uint8_t { kTree, kVocabulary, kScoredPieces, kScoredPiece, kMerges, kMergePair };

  bool add_score(double score) {
    file_.scores.push_back(score);
    return true;
  }

  bool close_scored_piece() {
    const TokenId token = count_of(file_.ids);
    if (token == kMaxVocabularySize) fail(ErrorKind::kTooLarge, "model.vocab has more than {} pieces", token);
    file_.ids.push_back(token);
    if (file_.spellings.size() != file_.ids.size() || file_.scores.size() != file_.ids.size()) refuse_scored_piece();
    place_ = Place::kScoredPieces;
    return true;
  }

  Json& insert(Json value) {
    if (place_ == Place::kVocabulary) {
      fail(ErrorKind::kInvalid, "model.vocab needs an id from 0 to {} for '{}'", kMaxVocabularySize - 1, key_);
    }
    if (place_ == Place::kScoredPieces || place_ == Place::kScoredPiece) refuse_scored_piece();
    if (place_ != Place::kTree) refuse_merge();
    if (++values_ > kLimits.max_values) fail(ErrorKind::kTooLarge, "more than {} values", kLimits.max_values);
    if (open_.empty()) return file_.tree = std::move(value);
    Json& parent = *open_.back();
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    if (count_of(parent) == kLimits.max_object_members) {
      fail(ErrorKind::kTooLarge, "an object has more than {} members", kLimits.max_object_members);
    }
    return parent[key_] = std::move(value);
  }

  bool add_value(Json value) {
    insert(std::move(value));
    return true;
  }

  bool open(Json container) {
    if (count_of(open_) == kLimits.max_depth) fail(ErrorKind::kTooLarge, "nested deeper than {}", kLimits.max_depth);
    Json& opened = insert(std::move(container));
    if (open_.size() == 1) in_model_ = key_ == "model";
    if (open_.size() == 2 && in_model_) {
      if (key_ == "vocab" && opened.is_object()) place_ = Place::kVocabulary;
      if (key_ == "vocab" && opened.is_array()) place_ = Place::kScoredPieces;
      if (key_ == "merges" && opened.is_array()) place_ = Place::kMerges;
    }
    open_.push_back(&opened);
    return true;
  }

  bool close() {
    open_.pop_back();
    place_ = Place::kTree;
    return true;
  }

  static constexpr JsonLimits kLimits{};

  TokenizerFile& file_;
  std::vector<Json*> open_;
  std::string key_;
  Place place_ = Place::kTree;
  bool in_model_ = false;
  size_t pair_start_ = 0;
  size_t values_ = 0;
};

}  // namespace

TokenizerFile::TokenizerFile(std::string_view json) {
  FileReader reader(*this);
  Json::sax_parse(json, &reader);
  if (!tree.is_object()) fail(ErrorKind::kInvalid, "not a JSON object");
}

void TokenizerFile::add_merge_line(std::string_view line) {
  if (line.starts_with("#version")) return;
  const size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) refuse_merge();
  merges.push_back(line.substr(0, space));
  merges.push_back(line.substr(space + 1));
}

std::vector<const Json*> flatten_sequence(const Json& section, const char* list_key) {
  constexpr size_t kMaxComponents = 64;
  if (section.is_null()) return {};
  if (component_type(section) != "Sequence") return {&section};
  std::vector<const Json*> components;
  for (const Json& member : section.at(list_key)) {
    for (const Json* component : flatten_sequence(member, list_key)) components.push_back(component);
    if (components.size() > kMaxComponents) fail(ErrorKind::kTooLarge, "more than {} components", kMaxComponents);
  }
  return components;
}

std::string component_type(const Json& component) { return component.at("type").get<std::string>(); }

void refuse_component(const Json& component, std::string_view supported) {
  fail(ErrorKind::kUnsupported, "type '{}' is not supported; Estafet reads {}", component_type(component), supported);
}

Metaspace::Metaspace(const Json& config)
    : replacement(config.at("replacement").get<std::string>()), split(config.value("split", true)) {
  const std::string scheme =
      config.value("prepend_scheme", config.value("add_prefix_space", true) ? "always" : "never");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    fail(ErrorKind::kInvalid, "prepend_scheme is '{}', not always, first or never", scheme);
  }
  prepend_to_first = scheme != "never";
  prepend_to_others = scheme == "always";
}

}  // namespace estafet::tokenizer
