#include "text/bpe/conversion.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/bpe/vocabulary.h"

namespace estafet::bpe {
namespace {

constexpr size_t kMaxScoredTokenBytes = 1024;
constexpr size_t kMaxDerivedMerges = 1 << 20;

struct Cut {
  double score;
  std::string_view left;
  std::string_view right;

  // Equal scores rank as in transformers.
  bool ranks_before(const Cut& other) const {
    return score != other.score ? score > other.score : lengths() > other.lengths();
  }
  std::pair<size_t, size_t> lengths() const { return {count_characters(left), count_characters(right)}; }
};

}  // namespace

void describe_byte_level(const WordRules& rules, TokenizerFile& file) {
  Json steps = Json::array();
  const auto split = [&](std::string_view pattern) {
    steps.push_back({{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}});
  };
  std::ranges::for_each(rules.first_cuts, split);
  if (rules.single_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  if (!rules.pattern.empty()) split(rules.pattern);
  steps.push_back({{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", rules.pattern.empty()}});
  file.tree["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  if (rules.composes) file.tree["normalizer"]["type"] = "NFC";
  file.tree["decoder"]["type"] = "ByteLevel";
  file.tree["model"] = {{"merges", Json::array()}, {"ignore_merges", rules.whole_words}};
}

void derive_merges(std::span<const ScoredToken> tokens, TokenizerFile& file) {
  const Vocabulary vocabulary(file.spellings, file.ids);
  std::vector<Cut> cuts;
  for (const auto [token, score] : tokens) {
    const std::string_view spelling = vocabulary.spelling(token);
    if (spelling.size() > kMaxScoredTokenBytes) {
      fail(ErrorKind::kTooLarge, "token {} is longer than {} bytes", token, kMaxScoredTokenBytes);
    }
    for (size_t at = 1; at < spelling.size(); ++at) {
      const Cut cut{score, spelling.substr(0, at), spelling.substr(at)};
      if (vocabulary.find(cut.left) != kNoToken && vocabulary.find(cut.right) != kNoToken) cuts.push_back(cut);
    }
    if (cuts.size() > kMaxDerivedMerges) fail(ErrorKind::kTooLarge, "more than {} merges", kMaxDerivedMerges);
  }
  std::ranges::stable_sort(cuts, &Cut::ranks_before);
  for (const Cut& cut : cuts) {
    file.merges.push_back(cut.left);
    file.merges.push_back(cut.right);
  }
}

}  // namespace estafet::bpe
