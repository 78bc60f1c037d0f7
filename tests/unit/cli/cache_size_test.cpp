#include "cli/settings/cache_size.h"

#include <gmock/gmock.h>

#include "cli/error_text.h"

namespace estafet {
namespace {

class CacheSizeTest : public testing::Test {
 protected:
  CacheSize choose() const { return choose_cache_size(settings_, memory_); }
  std::string complaint() const {
    return error_text([&] { choose(); });
  }

  CacheSettings settings_{.source = "--setting", .max_model_len = 1600};
  MemoryFacts memory_{.available_bytes = 1024000, .weight_bytes = 102400, .parts = {{{.cell_bytes = 64}, {0, 1}}}};
};

TEST_F(CacheSizeTest, TheShareCoversWeightsCacheAndStaging) {
  EXPECT_EQ(choose().cache.pages, 400);
  EXPECT_EQ(choose().staging.pages, 0);
  settings_.staging = true;
  EXPECT_EQ(choose().cache.pages, 200);
  EXPECT_EQ(choose().staging.pages, 200);
  settings_.staging_bytes = 51200;
  EXPECT_EQ(choose().cache.pages, 350);
  EXPECT_EQ(choose().staging.pages, 50);
  settings_.staging_bytes = 999;
  EXPECT_THAT(complaint(), testing::HasSubstr("kv_buffer_size"));
}

TEST_F(CacheSizeTest, TheShareGivesNoMoreThanCanBeUsed) {
  memory_.available_bytes = int64_t{1} << 40U;
  EXPECT_EQ(choose().cache.pages, 256 * 100);
  settings_.max_sequences = 1;
  EXPECT_EQ(choose().cache.pages, 32 * 100);
}

TEST_F(CacheSizeTest, OnlyTheDefaultShareGivesWayToLargeWeights) {
  memory_.weight_bytes = 614400;
  EXPECT_EQ(choose().cache.pages, 100);
  settings_.share_given = true;
  settings_.may_shorten = true;
  EXPECT_THAT(complaint(), testing::HasSubstr("--setting gives it 0 tokens"));
}

TEST_F(CacheSizeTest, PagesOverrideBytesWhichOverrideTheShare) {
  settings_.bytes = 701 * 1024 - 1;
  EXPECT_EQ(choose().cache.pages, 700);
  settings_.pages = 100;
  EXPECT_EQ(choose().cache.pages, 100);
  settings_.pages = 2000000000;
  EXPECT_THAT(complaint(), testing::HasSubstr("a pool holds at most"));
}

TEST_F(CacheSizeTest, ACacheTooSmallForOneRequestFailsOrShortensIt) {
  settings_.pages = 99;
  EXPECT_THAT(complaint(), testing::HasSubstr("raise --setting, or lower --max-model-len to 1584"));
  settings_.may_shorten = true;
  EXPECT_EQ(choose().max_model_len, 1584);
}

TEST_F(CacheSizeTest, AWindowNeedsNoMoreForALongerContext) {
  memory_.parts[0].part.retention = Retention::kWindow;
  memory_.parts[0].part.window = 100;
  settings_.pages = 50;
  settings_.max_model_len = 1000000;
  EXPECT_EQ(choose().max_model_len, 1000000);
}

TEST_F(CacheSizeTest, StatesTakeTheirShareOfTheBytes) {
  memory_.parts.push_back({{.cell_bytes = 10240, .retention = Retention::kState}, {0, 1}});
  settings_.bytes = 100 * 1024;
  EXPECT_THAT(complaint(), testing::HasSubstr("lower --max-model-len to 1120"));
}

}  // namespace
}  // namespace estafet
