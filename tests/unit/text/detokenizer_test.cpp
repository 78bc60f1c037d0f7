#include "text/detokenizer.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace estafet {
namespace {

// The euro sign is E2 82 AC.
Tokenizer euro_byte_level() {
  return Tokenizer::parse(R"({
    "model": {"vocab": {"a": 0, "Ġâ": 1, "Ĥ": 2, "¬a": 3}, "merges": []},
    "decoder": {"type": "ByteLevel"}})");
}

Tokenizer euro_byte_fallback() {
  return Tokenizer::parse(R"({
    "added_tokens": [{"content": "<s>", "special": true}],
    "model": {"vocab": {"▁a": 0, "<0xE2>": 1, "<0x82>": 2, "<0xAC>": 3, "<s>": 4, "▁": 5}, "merges": [],
              "byte_fallback": true},
    "post_processor": {"type": "TemplateProcessing",
                       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
                       "special_tokens": {"<s>": {"ids": [4]}}},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})");
}

// One piece for each token, and one for the end.
std::vector<std::string> streamed_pieces(const Tokenizer& tokenizer, const std::vector<TokenId>& prompt,
                                         const std::vector<TokenId>& tokens, bool skip_special = true) {
  Detokenizer detokenizer(tokenizer, prompt, skip_special);
  std::vector<std::string> pieces;
  pieces.reserve(tokens.size() + 1);
  for (const TokenId token : tokens) pieces.push_back(detokenizer.push(token));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

using testing::ElementsAre;

TEST(Detokenizer, WaitsForTheRestOfACharacter) {
  EXPECT_THAT(streamed_pieces(euro_byte_level(), {}, {1, 2, 3}), ElementsAre(" ", "", "€a", ""));
  EXPECT_THAT(streamed_pieces(euro_byte_fallback(), {}, {1, 2, 4, 3}), ElementsAre("", "", "", "€", ""));
}

TEST(Detokenizer, ReplacesACharacterThatIsCut) {
  EXPECT_THAT(streamed_pieces(euro_byte_level(), {}, {1, 2}), ElementsAre(" ", "", "\ufffd"));
  EXPECT_THAT(streamed_pieces(euro_byte_level(), {}, {1, 2, 0}), ElementsAre(" ", "", "\ufffda", ""));
  EXPECT_THAT(streamed_pieces(euro_byte_fallback(), {}, {1, 2, 0}), ElementsAre("", "", "\ufffd\ufffd a", ""));
}

TEST(Detokenizer, CompletesACharacterThatThePromptBegan) {
  EXPECT_THAT(streamed_pieces(euro_byte_fallback(), {0, 1, 4, 4, 4, 4, 2}, {3}), ElementsAre("€", ""));
}

TEST(Detokenizer, DropsALeadingSpaceOnlyAtTheStartOfTheText) {
  const Tokenizer tokenizer = euro_byte_fallback();
  EXPECT_THAT(streamed_pieces(tokenizer, {4}, {0, 0}), ElementsAre("a", " a", ""));
  EXPECT_THAT(streamed_pieces(tokenizer, {4}, {0, 4}, false), ElementsAre(" a", "<s>", ""));
  EXPECT_THAT(streamed_pieces(tokenizer, {5, 4, 4, 4, 4, 4}, {0}), ElementsAre(" a", ""));
}

TEST(Detokenizer, AnIdPastTheTokenizerIsNothing) {
  EXPECT_THAT(streamed_pieces(euro_byte_fallback(), {99}, {6, -1, 0}), ElementsAre("", "", "a", ""));
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = euro_byte_fallback();
  EXPECT_EQ(tokenizer.token_bytes(0), " a");
  EXPECT_EQ(tokenizer.token_bytes(1), "\xe2");
  EXPECT_EQ(tokenizer.token_spelling(6), "");
  EXPECT_EQ(tokenizer.find_token("<s>"), 4);
  EXPECT_EQ(tokenizer.find_token("▁a"), 0);
  EXPECT_FALSE(tokenizer.find_token("b"));
  EXPECT_THAT(tokenizer.prefix_tokens(), ElementsAre(4));
  EXPECT_EQ(tokenizer.max_token_bytes(), 3);
}

TEST(Tokenizer, ReadsInvalidUtf8AsReplacementCharacters) {
  const Tokenizer tokenizer = Tokenizer::parse(R"({"model": {"vocab": {"\ufffd": 0, "z": 1}, "merges": []}})");
  EXPECT_THAT(tokenizer.encode("\xffz\xe2\x82", false), ElementsAre(0, 1, 0));
}

}  // namespace
}  // namespace estafet
