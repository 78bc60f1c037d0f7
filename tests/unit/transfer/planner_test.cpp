#include "transfer/planner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/types.h"
#include "transfer/planner_oracle.h"

namespace estafet::planner_oracle {
namespace {

using testing::HasSubstr;

Part paged(int layer, const std::string& name, int heads, int64_t cell_bytes = 64) {
  return {.layer = layer, .name = name, .heads = heads, .cell_bytes = cell_bytes, .encoding = "bf16"};
}

Part in_rows_of(int tokens, bool tiled, Part part) {
  part.tokens_per_row = tokens;
  part.tiled = tiled;
  return part;
}

Part retained(Retention retention, int window, Part part) {
  part.retention = retention;
  part.window = window;
  return part;
}

Part state(int layer, const std::string& name, int heads) {
  return retained(Retention::kState, 0, paged(layer, name, heads, 96));
}

std::vector<Part> attention(int layers, int heads, int64_t cell_bytes = 64) {
  std::vector<Part> parts;
  for (int layer = 0; layer < layers; ++layer) {
    parts.push_back(paged(layer, "key", heads, cell_bytes));
    parts.push_back(paged(layer, "value", heads, cell_bytes));
  }
  return parts;
}

std::vector<int> lengths_between(int first, int last) {
  std::vector<int> lengths(last - first + 1);
  std::iota(lengths.begin(), lengths.end(), first);
  return lengths;
}

// Prefill hands over all of a prompt but its last token.
void expect_pairs(const Instance& decode, const Instance& prefill, const std::vector<int>& prompt_lengths,
                  int cached = 0) {
  for (const int length : prompt_lengths) {
    SCOPED_TRACE(testing::Message() << "a prompt of " << length << ", with " << cached << " cached");
    std::mt19937 random(length);
    const std::vector<Rank> sources = make_ranks(prefill, length, random);
    const std::vector<Rank> destinations = make_ranks(decode, length, random);
    expect_exact_transfer(sources, destinations, {cached, length - 1}, random);
    if (testing::Test::HasFailure()) return;
  }
}

TEST(PlannerGeometry, LatentCacheAndTwoStateGroupsFromTwoRanks) {
  const auto instance = [](std::array<int, 4> blocks, int ranks) {
    return Instance{{{{paged(0, "latent", 1, 1152)}, blocks[0]},
                     {{paged(3, "latent", 1, 1152)}, blocks[1]},
                     {{state(1, "conv.q", 2), state(1, "conv.v", 4), state(1, "delta", 4)}, blocks[2]},
                     {{state(2, "conv.x", 4), state(2, "ssm", 4)}, blocks[3]}},
                    ranks,
                    1,
                    4};
  };
  expect_pairs(instance({12, 36, 24, 16}, 1), instance({8, 8, 4, 24}, 2), lengths_between(2, 39));
}

TEST(PlannerGeometry, BlocksOfSeveralPages) {
  const Instance decode{{{attention(2, 2), 8, 3}}, 1, 1, 2};
  const Instance prefill{{{attention(2, 2), 4, 2}}, 1, 1, 2};
  expect_pairs(decode, prefill, lengths_between(2, 49));
  expect_pairs(decode, prefill, lengths_between(25, 49), 24);
}

TEST(PlannerGeometry, HugeBlocksFromEightRanks) {
  // Tiles keep the cell count low. The one-token rows are what sees each edge exactly.
  const std::vector<Part> parts{in_rows_of(64, true, paged(0, "key", 8, 4096)), paged(0, "value", 1)};
  std::vector<int> lengths;
  for (const int edge : {64, 768, 1536, 2304, 5760, 6528}) lengths.insert(lengths.end(), {edge, edge + 1, edge + 2});
  expect_pairs({{{parts, 64, 90}}}, {{{parts, 768}}, 8}, lengths);
}

TEST(PlannerGeometry, PackedLayersFromPipelineStages) {
  const std::vector<Part> parts{paged(0, "latent", 1, 128), paged(1, "latent", 1, 128), paged(1, "index", 1, 132),
                                paged(2, "latent", 1, 128), paged(3, "latent", 1, 128), paged(4, "latent", 1, 128)};
  const auto with_blocks = [&](int blocks, int stages) {
    return Instance{{{.parts = parts, .page_tokens = 4, .spare_blocks = blocks - 4}}, 1, stages, 5};
  };
  expect_pairs(with_blocks(4, 1), with_blocks(6, 2), lengths_between(13, 16));
  expect_pairs(with_blocks(6, 1), with_blocks(4, 2), lengths_between(2, 16));
}

TEST(PlannerGeometry, OverlaidGroupsAndPoolsOfUnequalCapacity) {
  Instance instance{{{.parts = attention(1, 2), .page_tokens = 8, .spare_blocks = 7},
                     {.parts = {retained(Retention::kWindow, 6, paged(1, "key", 2, 40))}, .page_tokens = 4},
                     {.parts = {state(2, "ssm", 3)}, .page_tokens = 64, .spare_blocks = 0}},
                    1,
                    1,
                    3};
  for (const bool overlaid : {true, false}) {
    instance.overlaid = overlaid;
    expect_pairs(instance, instance, lengths_between(2, 26));
  }
}

TEST(PlannerGeometry, IndexerWithCompressedRowsAndATail) {
  const auto instance = [](int block) {
    return Instance{{{{in_rows_of(4, false, paged(0, "indexer", 1, 132))}, block},
                     {.parts = {retained(Retention::kWindow, 3, paged(0, "indexer.tail", 1, 256))},
                      .page_tokens = 4,
                      .ring_pages = 1}}};
  };
  const std::vector<int> lengths{2, 4, 5, 6, 640, 641, 644, 645, 1152, 1153, 1157, 1283, 2310};
  for (const int block : {640, 1152}) expect_pairs(instance(block), instance(block), lengths);
  expect_pairs(instance(640), instance(1152), lengths);
}

TEST(PlannerGeometry, EveryKindAtOnceFromTwoRanks) {
  Instance instance{
      {{{in_rows_of(4, true, paged(0, "key", 2, 256)), paged(0, "value", 2),
         in_rows_of(4, false, paged(0, "compressed", 1, 132))},
        8},
       {.parts = {retained(Retention::kWindow, 7, paged(0, "ring", 1))}, .page_tokens = 4, .ring_pages = 2},
       {{state(1, "delta", 4), state(1, "ngram", 1)}, 64}},
      2,
      1,
      2};
  const Instance prefill = instance;
  for (const int ranks : {1, 2, 4}) {
    instance.tensor_ranks = ranks;
    expect_pairs(instance, prefill, lengths_between(2, 26));
  }
}

std::string pairing_refusal(const std::vector<Part>& source_parts, const std::vector<Part>& destination_parts) {
  const CacheLayout source = make_layout(source_parts, {.pages = 1});
  try {
    check_pairing(std::array{&source}, make_layout(destination_parts, {.pages = 1}));
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kUnsupported);
    return error.what();
  }
  return "accepted";
}

TEST(PlannerGeometry, ADifferentFormIsRefusedByName) {
  const Part key = paged(3, "key", 2);
  Part fp8 = key;
  fp8.encoding = "fp8";
  EXPECT_THAT(
      pairing_refusal({paged(3, "key", 2, 128)}, {key}),
      HasSubstr("'key' of layer 3 differs in its cell size in bytes: 64 at the destination, 128 at the source"));
  EXPECT_THAT(pairing_refusal({fp8}, {key}), HasSubstr("encoding: bf16 at the destination, fp8"));
  EXPECT_THAT(pairing_refusal({paged(3, "key", 4)}, {key}), HasSubstr("head count"));
  EXPECT_THAT(pairing_refusal({in_rows_of(4, false, key)}, {key}), HasSubstr("tokens per row"));
  EXPECT_THAT(pairing_refusal({in_rows_of(1, true, key)}, {key}), HasSubstr("tiling"));
  EXPECT_THAT(pairing_refusal({retained(Retention::kWindow, 9, key)}, {key}), HasSubstr("a window of 9"));
  EXPECT_THAT(pairing_refusal({paged(2, "key", 2), paged(3, "value", 2)}, {key}), HasSubstr("no source holds head 0"));
  EXPECT_EQ(pairing_refusal({paged(2, "key", 2), key}, {key}), "accepted");
}

TEST(Planner, RefusesSourcesThatLackARank) {
  std::mt19937 random(1);
  const std::vector<Rank> ranks = make_ranks({{{attention(1, 4)}}, 2}, 1, random);
  const CacheLayout whole = make_layout(attention(1, 4), {.pages = 1});
  EXPECT_THAT([&] { check_pairing(std::array{&ranks[0].layout}, whole); },
              testing::ThrowsMessage<Error>(HasSubstr("no source holds head 2")));
}

int pick(std::mt19937& random, int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); }

std::vector<Part> random_group(std::mt19937& random, int group, int layers) {
  const auto retention = static_cast<Retention>(pick(random, 0, 2));
  std::vector<Part> parts(pick(random, 1, 4));
  for (int index = 0; Part& part : parts) {
    part = paged(pick(random, 0, layers - 1), fmt::format("part{}.{}", group, index++), pick(random, 1, 5),
                 std::array{64, 128, 132, 6}.at(random() % 4));
    part = retained(retention, retention == Retention::kWindow ? pick(random, 1, 20) : 0, part);
    if (retention != Retention::kState) part = in_rows_of(1 << pick(random, 0, 2), random() % 2 == 0, part);
  }
  return parts;
}

Instance random_instance(std::mt19937& random, const std::vector<std::vector<Part>>& groups, int layers, bool rings) {
  Instance instance{{}, pick(random, 1, 4), pick(random, 1, layers), layers, random() % 4 == 0};
  for (const std::vector<Part>& parts : groups) {
    Pool pool{parts, 4 * pick(random, 1, 4), instance.overlaid ? 1 : pick(random, 1, 3),
              static_cast<AxisOrder>(pick(random, 0, 5))};
    if (rings && parts.front().retention == Retention::kWindow && random() % 3 != 0) {
      for (const Part& part : parts) {
        // The smallest ring that always holds the window, whose first and last rows then share a page.
        const int rows = ceil_div(part.window - 1, part.tokens_per_row) + 1;
        pool.ring_pages = std::max(pool.ring_pages, ceil_div(rows * part.tokens_per_row, pool.page_tokens));
      }
    }
    instance.pools.push_back(pool);
  }
  return instance;
}

TEST(Planner, KeepsItsInvariantsOnRandomGeometries) {
  for (int seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const int layers = pick(random, 1, 3);
    std::vector<std::vector<Part>> groups(pick(random, 1, 3));
    for (int group = 0; group < count_of(groups); ++group) groups[group] = random_group(random, group, layers);
    const bool has_prefix = seed % 3 == 0;
    const Instance prefill = random_instance(random, groups, layers, true);
    const Instance decode = random_instance(random, groups, layers, !has_prefix);
    int cached = has_prefix ? 1 : 0;
    for (const Pool& pool : decode.pools) cached = std::lcm(cached, pool.page_tokens);
    expect_pairs(decode, prefill, {cached + pick(random, 1, 50)}, cached);
  }
}

struct RunCount {
  int64_t runs = 0;
  int64_t pieces = 0;
};

// What one of two ranks fetches from a single one: 32 layers, 8 heads, 8,192 tokens in pages that never adjoin.
RunCount count_runs_to_half(AxisOrder order) {
  constexpr int kPages = 512;
  const CacheLayout source = make_layout(attention(32, 8, 256), {16, 2 * kPages, order});
  CacheLayout destination = make_layout(attention(32, 4, 256), {16, 2 * kPages, order});
  for (Placement& placement : destination.placements) placement.part.heads = 8;
  std::array<PageTable, 1> tables;
  for (int page = kPages - 1; page >= 0; --page) tables[0].push_back(2 * page);
  const auto plan = plan_copies(std::array{CacheView{&source, tables}}, {&destination, tables},
                                missing_slices(destination, {0, 8192}));
  RunCount count{count_of(plan.at(0))};
  for (const CopyRun& run : plan.at(0)) count.pieces += run.count;
  return count;
}

TEST(Planner, StridedRunsKeepTheDescriptorCountLow) {
  const RunCount token_major = count_runs_to_half(AxisOrder::kLBNHC);
  EXPECT_EQ(token_major.pieces, 524288);
  EXPECT_LE(token_major.runs, 32768);
  EXPECT_LE(count_runs_to_half(AxisOrder::kLBHNC).runs, 16384);
  EXPECT_EQ(count_runs_to_half(AxisOrder::kBLHNC).runs, 512);
}

TEST(Planner, EqualPackedLayoutsMoveWholePages) {
  const std::vector<Part> parts{in_rows_of(16, true, paged(0, "key", 2, 1024)), paged(0, "value", 2),
                                in_rows_of(16, true, paged(1, "key", 2, 1024)), paged(1, "value", 2)};
  const CacheLayout layout = make_layout(parts, {16, 8, AxisOrder::kBLHNC});
  const std::array<PageTable, 1> from{{{5, 6, 1}}};
  const std::array<PageTable, 1> to{{{2, 3, 7}}};
  const auto plan = plan_copies(std::array{CacheView{&layout, from}}, {&layout, to}, missing_slices(layout, {0, 48}));
  constexpr int64_t kPage = 8192;
  EXPECT_THAT(plan.at(0), testing::ElementsAre(testing::FieldsAre(5 * kPage, 2 * kPage, 2 * kPage, 1, 0, 0),
                                               testing::FieldsAre(kPage, 7 * kPage, kPage, 1, 0, 0)));
}

TEST(Planner, ReplicasShareTheLoad) {
  std::mt19937 random(1);
  const std::vector<Rank> replicas = make_ranks({{{attention(2, 1)}}, 2, 1, 2}, 16, random);
  const std::array views{CacheView{&replicas[0].layout, replicas[0].tables},
                         CacheView{&replicas[1].layout, replicas[1].tables}};
  const auto plan = plan_copies(views, views[0], missing_slices(replicas[0].layout, {0, 16}));
  EXPECT_FALSE(plan.at(0).empty());
  EXPECT_FALSE(plan.at(1).empty());
}

}  // namespace
}  // namespace estafet::planner_oracle
