#include "checkpoint/weights.h"

#include <gmock/gmock.h>

#include <array>
#include <random>
#include <set>

#include "checkpoint/scratch_folder.h"
#include "checkpoint/weight_files.h"

namespace estafet {
namespace {

constexpr std::array<int64_t, 2> kTwoByTwo{2, 2};

std::string entry(std::string_view name, int begin, int end, std::string_view shape = "[2,2]") {
  return fmt::format(R"("{}":{{"dtype":"BF16","shape":{},"data_offsets":[{},{}]}})", name, shape, begin, end);
}

std::string safetensors(std::string_view entries, std::string_view data) {
  const uint64_t length = entries.size() + 2;
  return fmt::format("{}{{{}}}{}", std::string_view(reinterpret_cast<const char*>(&length), sizeof length), entries,
                     data);
}

std::string two_tensors(std::string_view data) { return safetensors(entry("a", 0, 8) + "," + entry("b", 8, 16), data); }

std::string rows_of(const TensorSource& source, int64_t first, int64_t count) {
  std::string bytes(count * source.columns * size_of(source.dtype), '\0');
  source.read_rows(first, count, bytes.data());
  return bytes;
}

class Safetensors : public testing::Test {
 protected:
  std::unique_ptr<Weights> open(std::string_view bytes) const {
    folder_.write("model.safetensors", bytes);
    return open_safetensors(folder_.path());
  }

  static uint64_t digest_of_both(const std::unique_ptr<Weights>& weights) {
    for (const char* name : {"a", "b"}) weights->tensor(name, kTwoByTwo);
    return weights->digest();
  }

  ScratchFolder folder_;
};

TEST_F(Safetensors, ReadsRowsAndTracksUse) {
  const auto weights = open(two_tensors("0123456789abcdef"));
  EXPECT_EQ(rows_of(weights->tensor("b", kTwoByTwo), 1, 1), "cdef");
  EXPECT_THAT(weights->unused(), testing::ElementsAre("a"));
}

TEST_F(Safetensors, ReadsIntegersWithinALimit) {
  constexpr std::array<int32_t, 4> kStored{7, 8, 9, -1};
  const auto weights = open(safetensors(R"("a":{"dtype":"I32","shape":[2,2],"data_offsets":[0,16]})",
                                        {reinterpret_cast<const char*>(kStored.data()), sizeof kStored}));
  EXPECT_THAT(weights->integers("a", kTwoByTwo, 10)(1, 2), testing::ElementsAre(8, 9));
  EXPECT_THAT([&] { weights->integers("a", kTwoByTwo, 9)(0, 3); }, fails_with("tensor a holds 9"));
  EXPECT_THAT([&] { weights->integers("a", kTwoByTwo, 10)(0, 4); }, fails_with("tensor a holds -1"));
  EXPECT_THAT([&] { weights->tensor("a", kTwoByTwo); }, fails_with("tensor a is I32"));
}

TEST_F(Safetensors, DigestIgnoresShardingAndTheOrderOfReads) {
  const ScratchFolder sharded;
  sharded.write("x.safetensors", safetensors(entry("b", 0, 8), "89abcdef"));
  sharded.write("y.safetensors", safetensors(entry("a", 0, 8), "01234567"));
  const auto weights = open_safetensors(sharded.path());
  const TensorSource second = weights->tensor("b", kTwoByTwo);
  rows_of(second, 1, 1);
  rows_of(second, 0, 2);
  EXPECT_EQ(digest_of_both(weights), digest_of_both(open(two_tensors("0123456789abcdef"))));
}

TEST_F(Safetensors, DigestSeesEveryByteAndItsPlace) {
  std::set<uint64_t> digests;
  for (const char* data : {"0123456789abcdef", "4567012389abcdef", "89abcdef01234567"}) {
    digests.insert(digest_of_both(open(two_tensors(data))));
  }
  for (int at = 0; at < 16; ++at) {
    digests.insert(digest_of_both(open(two_tensors(std::string("0123456789abcdef").replace(at, 1, "!")))));
  }
  EXPECT_EQ(digests.size(), 19);
}

TEST_F(Safetensors, NamesEachInconsistency) {
  const std::string data(16, 'x');
  const std::vector<std::pair<std::string, std::string>> cases{
      {safetensors(entry("a", 0, 8) + "," + entry("b", 4, 12), data), "tensor b overlaps"},
      {safetensors(entry("a", 8, 16), data), "tensor a follows a gap"},
      {safetensors(entry("a", 0, 8), data), "8 bytes after its last tensor"},
      {safetensors(entry("a", 0, 16), data), "does not fit BF16 of shape [2, 2]"},
      {safetensors(entry("a", 0, 0, "[4294967296,4294967296]"), ""), "does not fit"},
      {safetensors(entry("a", 0, 8, "[-2,-2]"), data), "lacks a valid"},
      {safetensors(entry("a", 8, 0), data), "lacks a valid"},
      {safetensors(R"("a":3)", data), "lacks a valid"},
      {"<!DOCTYPE html>", "is not a safetensors file"},
      {"version of a Git LFS pointer", "git lfs pull"},
  };
  for (const auto& [bytes, message] : cases) EXPECT_THAT([&] { open(bytes); }, fails_with(message));
}

TEST_F(Safetensors, RefusesATensorInTwoShards) {
  for (const char* name : {"x.safetensors", "y.safetensors"}) {
    folder_.write(name, safetensors(entry("a", 0, 8), "01234567"));
  }
  EXPECT_THAT([&] { open_safetensors(folder_.path()); }, fails_with("tensor a is in both"));
}

// As published DeepSeek checkpoints do, which have six tensors for each of some 15,000 experts.
TEST_F(Safetensors, AnIndexMayNameMoreTensorsThanOneFileHolds) {
  std::string members = R"("last": "y.safetensors")";
  for (int tensor = 0; tensor < kMaxTensors; ++tensor) members += fmt::format(R"(, "{}": "x.safetensors")", tensor);
  folder_.write(std::string(kWeightsIndexFile), fmt::format(R"({{"weight_map": {{{}}}}})", members));
  const WeightFiles files = find_weight_files(folder_.path());
  EXPECT_EQ(files.at("x.safetensors").size(), kMaxTensors);
  EXPECT_THAT(files.at("y.safetensors"), testing::ElementsAre("last"));
}

TEST_F(Safetensors, ADamagedIndexIsNamed) {
  for (const std::string& text : {std::string("{"), std::string("[]"), std::string(100'000, '[')}) {
    folder_.write(std::string(kWeightsIndexFile), text);
    EXPECT_THAT([&] { find_weight_files(folder_.path()); }, fails_with(std::string(kWeightsIndexFile)));
  }
}

TEST_F(Safetensors, TakesBytesForFloat4OnlyWithItsShapeAndScales) {
  const auto with_scales = [&](std::string_view shape) {
    return open(safetensors(fmt::format(R"("a":{{"dtype":"I8","shape":[2,16],"data_offsets":[0,32]}},)"
                                        R"("a_scale":{{"dtype":"U8","shape":{},"data_offsets":[32,34]}})",
                                        shape),
                            std::string(34, 'x')));
  };
  constexpr std::array<int64_t, 2> kUnpacked{2, 32};
  EXPECT_EQ(with_scales("[2,1]")->tensor("a", kUnpacked).columns, 32);
  EXPECT_THAT([&] { with_scales("[1,2]")->tensor("a", kUnpacked); }, fails_with("tensor a_scale is U8"));
  EXPECT_THAT([&] { with_scales("[2,1]")->tensor("a", std::array<int64_t, 2>{2, 16}); }, fails_with("tensor a is I8"));
}

TEST_F(Safetensors, NoticesTruncationAtAnyLengthAndTime) {
  const std::string whole = two_tensors("0123456789abcdef");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { open(whole.substr(0, size)); }, fails_with("model.safetensors is truncated"));
  }
  const auto weights = open(whole);
  std::filesystem::resize_file(folder_.path() / "model.safetensors", whole.size() - 1);
  EXPECT_THAT([&] { digest_of_both(weights); }, fails_with("truncated while"));
}

TEST_F(Safetensors, ADamagedHeaderIsRefusedByNameOrHarmless) {
  std::mt19937 random(1);
  const std::string whole = two_tensors("0123456789abcdef");
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = whole;
    damaged[random() % (whole.size() - 16)] = static_cast<char>(random() % 128);
    try {
      const auto weights = open(damaged);
      EXPECT_EQ(rows_of(weights->tensor("a", kTwoByTwo), 0, 2), "01234567");
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("model.safetensors"));
    }
  }
}

TEST(DummyValues, DependOnNameAndPositionOnly) {
  constexpr std::array<int64_t, 2> kShape{3, 7};
  const auto weights = make_dummy_weights();
  const TensorSource other = weights->tensor("other.weight", kShape);
  const TensorSource source = weights->tensor("one.weight", kShape);
  const std::string whole = rows_of(make_dummy_weights()->tensor("one.weight", kShape), 0, 3);
  EXPECT_EQ(rows_of(source, 0, 1) + rows_of(source, 1, 2), whole);
  EXPECT_NE(rows_of(source, 0, 1), rows_of(source, 1, 1));
  EXPECT_NE(rows_of(other, 0, 3), whole);
}

}  // namespace
}  // namespace estafet
