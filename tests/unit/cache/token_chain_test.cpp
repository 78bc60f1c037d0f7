#include "cache/token_chain.h"

#include <gtest/gtest.h>

namespace estafet {
namespace {

TokenChain chain_with(std::vector<ChainInsert> inserts) {
  return TokenChain(std::vector<TokenId>(50, 7), "", std::move(inserts));
}

TEST(TokenChain, AHashDependsOnTheSaltAndOnEveryToken) {
  const auto hash_of = [](const std::vector<TokenId>& tokens, std::string_view salt) {
    return TokenChain(tokens, salt).hash(count_of(tokens));
  };
  const PrefixHash hash = hash_of({1, 2, 3}, "");
  EXPECT_NE(hash, hash_of({1, 2, 3}, "a"));
  EXPECT_NE(hash, hash_of({1, 2, 4}, ""));
  EXPECT_NE(hash, hash_of({1, 2, 3, 0}, ""));
}

TEST(TokenChain, AnInsertChangesEveryHashPastItsPositionAndNoOther) {
  const PrefixHash cat = hash_of_bytes("cat");
  for (const int position : {0, 15, 16, 21, 48}) {
    const TokenChain chain = chain_with({{.position = position, .content = cat}});
    for (const TokenChain& other :
         {chain_with({}), chain_with({{.position = position, .content = hash_of_bytes("dog")}}),
          chain_with({{.position = position + 1, .content = cat}})}) {
      for (int count = 0; count <= chain.size(); ++count) {
        EXPECT_EQ(chain.hash(count) == other.hash(count), count <= position) << position << " " << count;
      }
    }
  }
}

TEST(TokenChain, NoChunkEndsInsideAWholeRun) {
  const TokenChain chain =
      chain_with({{.position = 10, .whole_run = 8}, {.position = 20}, {.position = 30, .whole_run = 8}});
  EXPECT_EQ(chain.end_of_chunk(0, 10), 10);
  EXPECT_EQ(chain.end_of_chunk(0, 17), 10);
  EXPECT_EQ(chain.end_of_chunk(0, 18), 18);
  EXPECT_EQ(chain.end_of_chunk(10, 11), 18);
  EXPECT_EQ(chain.end_of_chunk(16, 17), 18);
  EXPECT_EQ(chain.end_of_chunk(16, 16), 16);
  EXPECT_EQ(chain.end_of_chunk(10, 25), 25);
  EXPECT_EQ(chain.end_of_chunk(10, 31), 30);
}

}  // namespace
}  // namespace estafet
