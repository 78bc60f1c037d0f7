#include <cstdint>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/vocabulary.h"

namespace estafet::tokenizer {
namespace {

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a delimiter.
enum class SplitBehavior : uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

SplitBehavior parse_behavior(const std::string& name) {
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  fail(ErrorKind::kUnsupported, "the split behavior '{}' is not supported", name);
}

// Turns the matches within one piece into smaller pieces.
class Splitter {
 public:
  Splitter(Piece piece, SplitBehavior behavior, bool invert, const OnPiece& emit)
      : piece_(piece), behavior_(behavior), invert_(invert), emit_(emit) {}

  void operator()(size_t match_begin, size_t match_end) {
    if (match_begin > end_) add_span(match_begin, invert_);
    add_span(match_end, !invert_);
  }

  void finish() {
    if (piece_.text.size() > end_) add_span(piece_.text.size(), invert_);
    flush();
  }

 private:
  bool joins_previous(bool delimiter) const {
    if (behavior_ == SplitBehavior::kMergedWithPrevious) return delimiter && !after_delimiter_;
    if (behavior_ == SplitBehavior::kMergedWithNext) return !delimiter && after_delimiter_;
    return behavior_ == SplitBehavior::kContiguous && delimiter == after_delimiter_;
  }

  void add_span(size_t end, bool delimiter) {
    if (!joins_previous(delimiter)) flush();
    end_ = end;
    after_delimiter_ = delimiter;
    if (delimiter && behavior_ == SplitBehavior::kRemoved) begin_ = end;
  }

  void flush() {
    if (begin_ < end_) emit_(piece_.slice(begin_, end_));
    begin_ = end_;
  }

  Piece piece_;
  SplitBehavior behavior_;
  bool invert_;
  const OnPiece& emit_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool after_delimiter_ = false;
};

PreTokenizer::Step split_step(Pattern pattern, SplitBehavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const OnPiece& emit) {
    Splitter splitter(piece, behavior, invert, emit);
    pattern.for_each_match(piece.text, std::ref(splitter));
    splitter.finish();
  };
}

// Not \p{N}: `tokenizers` takes these digits from a newer Unicode than its regular expressions.
PreTokenizer::Step digits_step(SplitBehavior behavior) {
  return [behavior](Piece piece, const OnPiece& emit) {
    Splitter splitter(piece, behavior, false, emit);
    for (size_t at = 0; at < piece.text.size();) {
      const Utf8Character character = decode_utf8(piece.text.substr(at));
      if (is_numeric(character.point)) splitter(at, at + character.length);
      at += character.length;
    }
    splitter.finish();
  };
}

// Drops spaces, and makes each mark of punctuation a word.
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

PreTokenizer::Step prefix_step(std::string prefix, bool first_only) {
  return [prefix = std::move(prefix), first_only](Piece piece, const OnPiece& emit) {
    if (piece.text.starts_with(prefix) || (first_only && !piece.starts_text)) {
      emit(piece);
    } else {
      emit({prefix + std::string(piece.text), piece.starts_text});
    }
  };
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& section) {
  for (const Json* config : flatten_sequence(section, "pretokenizers")) add(*config);
}

void PreTokenizer::add(const Json& config) {
  const std::string type = component_type(config);
  if (type == "ByteLevel") {
    add_byte_level(config);
  } else if (type == "Metaspace") {
    add_metaspace(config);
  } else if (type == "Split") {
    const SplitBehavior behavior = parse_behavior(config.at("behavior").get<std::string>());
    steps_.push_back(split_step(Pattern::from_json(config.at("pattern")), behavior, config.value("invert", false)));
  } else if (type == "Digits") {
    const bool individual = config.value("individual_digits", false);
    steps_.push_back(digits_step(individual ? SplitBehavior::kIsolated : SplitBehavior::kContiguous));
  } else if (type == "Whitespace") {
    const Pattern words = Pattern::regex(fmt::format(R"([{0}]+|[^{0}\s]+)", kWordCharacters));
    steps_.push_back(split_step(words, SplitBehavior::kRemoved, /*invert=*/true));
  } else if (type == "WhitespaceSplit") {
    steps_.push_back(split_step(Pattern::regex(R"(\s+)"), SplitBehavior::kRemoved));
  } else if (type == "BertPreTokenizer") {
    steps_.emplace_back(split_as_bert);
  } else {
    refuse_component(config, "ByteLevel, Metaspace, Split, Digits, Whitespace, WhitespaceSplit and BertPreTokenizer");
  }
}

void PreTokenizer::add_byte_level(const Json& config) {
  if (config.value("add_prefix_space", true)) steps_.push_back(prefix_step(" ", /*first_only=*/false));
  if (config.value("use_regex", true)) {
    steps_.push_back(split_step(Pattern::regex(kGpt2Words), SplitBehavior::kIsolated));
  }
  steps_.emplace_back([](Piece piece, const OnPiece& emit) {
    std::string spelling;
    append_byte_level(spelling, piece.text);
    emit({spelling, piece.starts_text});
  });
}

void PreTokenizer::add_metaspace(const Json& config) {
  const Metaspace metaspace(config);
  const Pattern mark = Pattern::literal(metaspace.replacement);
  steps_.emplace_back([space = Pattern::literal(" "), metaspace](Piece piece, const OnPiece& emit) {
    emit({space.replace_all(piece.text, metaspace.replacement), piece.starts_text});
  });
  if (metaspace.prepend_to_first) steps_.push_back(prefix_step(metaspace.replacement, !metaspace.prepend_to_others));
  if (metaspace.split) steps_.push_back(split_step(mark, SplitBehavior::kMergedWithNext));
}

OnPiece PreTokenizer::feeding(OnPiece on_word) const {
  OnPiece chain = std::move(on_word);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    chain = [&run = *step, next = std::move(chain)](Piece piece) { run(piece, next); };
  }
  return chain;
}

}  // namespace estafet::tokenizer
