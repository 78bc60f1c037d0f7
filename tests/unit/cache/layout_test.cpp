#include "cache/layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace estafet {
namespace {

constexpr std::array kOrderNames{"LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC"};

// Calls `visit(placement, offset, index by axis letter)` for every cell.
template <typename Visit>
void visit_layout_cells(const CacheLayout& layout, const PageTable& table, const Visit& visit) {
  for (const Placement& placement : layout.placements) {
    for (int row = 0; row < placement.rows_per_page * static_cast<int>(table.size()); ++row) {
      for (int head = 0; head < placement.part.heads; ++head) {
        visit(placement, placement.cell_offset(table, row, head),
              std::map<char, int>{{'L', placement.part.layer},
                                  {'B', row / placement.rows_per_page},
                                  {'H', head},
                                  {'N', row % placement.rows_per_page},
                                  {'C', 0}});
      }
    }
  }
}

TEST(Layout, UniformPartsFormTheArrayThatTheNameSpells) {
  const std::vector<Part> parts{{.layer = 0, .name = "kv", .heads = 5, .cell_bytes = 64},
                                {.layer = 1, .name = "kv", .heads = 5, .cell_bytes = 64}};
  const std::map<char, int> extent{{'L', 2}, {'B', 3}, {'H', 5}, {'N', 4}, {'C', 64}};
  for (const std::string name : kOrderNames) {
    const CacheLayout layout = make_layout(parts, {4, 3, parse_axis_order(name)});
    EXPECT_EQ(layout.bytes, 2 * 3 * 5 * 4 * 64);
    visit_layout_cells(layout, {0, 1, 2}, [&](const Placement&, int64_t offset, const std::map<char, int>& index) {
      int64_t expected = 0;
      for (const char axis : name) expected = expected * extent.at(axis) + index.at(axis);
      EXPECT_EQ(offset, expected) << name;
    });
  }
}

TEST(Layout, MixedPartsAreDisjointAndAligned) {
  const std::vector<Part> parts{{.layer = 0, .name = "index", .heads = 3, .tokens_per_row = 4, .cell_bytes = 132},
                                {.layer = 0, .name = "key", .heads = 3, .tokens_per_row = 2, .cell_bytes = 128},
                                {.layer = 1, .name = "scale", .heads = 1, .cell_bytes = 2},
                                {.layer = 1, .name = "value", .heads = 2, .cell_bytes = 64}};
  for (const char* name : kOrderNames) {
    const CacheLayout layout = make_layout(parts, {4, 3, parse_axis_order(name)});
    EXPECT_EQ(layout.bytes, 3 * page_bytes(whole_shares(parts), 4));
    std::multimap<int64_t, int64_t> cells;
    visit_layout_cells(layout, {0, 1, 2}, [&](const Placement& placement, int64_t offset, const auto&) {
      cells.emplace(offset, placement.part.cell_bytes);
      EXPECT_TRUE(placement.part.cell_bytes % 64 != 0 || offset % 64 == 0) << name;
    });
    int64_t end = 0;
    for (const auto& [offset, bytes] : cells) EXPECT_LE(std::exchange(end, offset + bytes), offset) << name;
    EXPECT_LE(end, layout.bytes);
  }
}

TEST(Layout, TakesAliasesAndNamesWhatIsWrong) {
  EXPECT_EQ(parse_axis_order("HND"), AxisOrder::kLBHNC);
  EXPECT_EQ(parse_axis_order("NHD"), AxisOrder::kLBNHC);
  EXPECT_THAT([] { parse_axis_order("DHN"); }, testing::ThrowsMessage<Error>(testing::HasSubstr("BHLNC")));
  const std::vector<Part> tiles{{.name = "key", .tokens_per_row = 16, .cell_bytes = 64}};
  EXPECT_THAT([&] { make_layout(tiles, {24, 1}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("--block-size to a multiple of 16")));
}

}  // namespace
}  // namespace estafet
