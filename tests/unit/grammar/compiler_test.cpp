#include "grammar/compiler.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "grammar/answer.h"

namespace estafet::grammar {
namespace {

class CompilerTest : public testing::Test {
 protected:
  static AnswerForm regex(const char* pattern, const char* cache_salt = "") {
    return {.document = AnswerForm::Document{AnswerForm::Kind::kRegex, pattern}, .cache_salt = cache_salt};
  }

  Compiler compiler_{
      {.tokenizer = Tokenizer::parse(R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []},
                          "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})"),
       .size = 2,
       .end_tokens = {1}}};
  std::atomic<bool> abandoned_ = false;
};

TEST_F(CompilerTest, SharesAGrammarOnlyWithinOneSalt) {
  const auto compiled = compiler_.compile(regex("a+", "one"), abandoned_);
  ASSERT_NE(compiled, nullptr);
  EXPECT_EQ(compiler_.find(regex("a+", "one")), compiled);
  EXPECT_EQ(compiler_.find(regex("a+", "another")), nullptr);
  EXPECT_EQ(compiler_.find(regex("a+")), nullptr);
}

TEST_F(CompilerTest, RemembersAFailure) {
  EXPECT_EQ(compiler_.find(regex("(a")), nullptr);
  EXPECT_THROW(compiler_.compile(regex("(a"), abandoned_), Error);
  EXPECT_THROW(compiler_.find(regex("(a")), Error);
}

}  // namespace
}  // namespace estafet::grammar
