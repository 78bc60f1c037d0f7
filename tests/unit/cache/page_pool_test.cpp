#include "cache/page_pool.h"

#include <gmock/gmock.h>

namespace estafet {
namespace {

using testing::ElementsAre;

TEST(PagePool, ReusesTouchedPagesBeforeNewOnes) {
  PagePool pool(1000);
  HeldPages(pool).grow_to(2);
  HeldPages pages(pool);
  pages.grow_to(3);
  EXPECT_THAT(pages.table(), ElementsAre(0, 1, 2));
}

TEST(PagePool, EvictsAContinuationBeforeItsPrefix) {
  PagePool pool(2);
  HeldPages pages(pool);
  pages.grow_to(2);
  pool.publish(0, {.low = 1});
  pool.publish(1, {.low = 2});
  pages.clear();
  EXPECT_EQ(pool.held(), 0);
  pages.grow_to(1);
  EXPECT_EQ(pool.find({.low = 1}), 0);
  EXPECT_EQ(pool.find({.low = 2}), std::nullopt);
}

TEST(PagePool, ASharedPageIsHeldUntilItsLastHolderGoes) {
  PagePool pool(2);
  HeldPages first(pool);
  first.grow_to(2);
  const HeldPages second(pool, std::span(first.table()).first(1));
  first.clear();
  EXPECT_EQ(pool.available(), 1);
}

TEST(PrefixHash, DependsOnTheSaltAndOnEveryToken) {
  const std::vector<TokenId> tokens{1, 2, 3};
  const PrefixHash hash = extend_hash(root_hash(""), tokens);
  EXPECT_NE(hash, extend_hash(root_hash("a"), tokens));
  EXPECT_NE(hash, extend_hash(root_hash(""), std::vector<TokenId>{1, 2, 4}));
  EXPECT_NE(hash, extend_hash(root_hash(""), std::vector<TokenId>{1, 2, 3, 0}));
}

}  // namespace
}  // namespace estafet
