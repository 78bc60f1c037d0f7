#include <gmock/gmock.h>

#include <string>

#include "base/error.h"
#include "text/tokenizer.h"

namespace estafet {
namespace {

// It throws at any character but "a", which shows how far it has read.
Tokenizer fussy_tokenizer() {
  return Tokenizer::parse(
      R"({"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": {"type": "BPE", "unk_token": "none",
      "vocab": {"a": 0, "aa": 1, "bbbbbbbbbbbbbbbb": 2}, "merges": ["a a"]}})");
}

TEST(EncodeWithin, GivesExactlyAsManyTokensAsItMay) {
  const std::string word(10000, 'a');
  EXPECT_EQ(fussy_tokenizer().encode_within(word, {.max_tokens = 5000}), std::vector<TokenId>(5000, 1));
  EXPECT_EQ(fussy_tokenizer().encode_within(word, {.max_tokens = 4999}), std::nullopt);
}

TEST(EncodeWithin, ReadsNoWordPastTheLimit) {
  EXPECT_THROW(fussy_tokenizer().encode_within("a a a a ?", {.max_tokens = 5}), Error);
  EXPECT_EQ(fussy_tokenizer().encode_within("a a a a ?", {.max_tokens = 3}), std::nullopt);
}

TEST(EncodeWithin, DoesNotMergeAWordThatCannotFit) {
  EXPECT_EQ(fussy_tokenizer().encode_within("?" + std::string(10000, 'a'), {.max_tokens = 4000}), std::nullopt);
}

}  // namespace
}  // namespace estafet
