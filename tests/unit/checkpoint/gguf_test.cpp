#include <gmock/gmock.h>

#include <array>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/gguf/model.h"
#include "checkpoint/scratch_folder.h"

namespace estafet {
namespace {

constexpr uint64_t kHuge = uint64_t{1} << 62U;
constexpr uint32_t kStringType = 8;
constexpr uint32_t kListType = 9;

std::string u32(uint32_t value) { return {reinterpret_cast<const char*>(&value), sizeof(value)}; }
std::string u64(uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof(value)}; }
std::string counted(std::string_view text) { return u64(text.size()).append(text); }
std::string gguf_start(uint64_t tensors, uint64_t keys) { return "GGUF" + u32(3) + u64(tensors) + u64(keys); }

std::string q8_matrix(std::string_view name, uint64_t rows, uint64_t columns, uint64_t offset) {
  return counted(name) + u32(2) + u64(columns) + u64(rows) + u32(8) + u64(offset);
}

class GgufHeader : public testing::Test {
 protected:
  std::shared_ptr<gguf::File> open(std::string_view bytes) const {
    folder_.write("model.gguf", bytes);
    return std::make_shared<gguf::File>(folder_.path() / "model.gguf");
  }

  static std::string whole_file() {
    std::string bytes = gguf_start(1, 2) + counted("general.architecture") + u32(kStringType) + counted("qwen2") +
                        counted("words") + u32(kListType) + u32(kStringType) + u64(2) + counted("a") + counted("b") +
                        q8_matrix("output.weight", 2, 32, 0);
    bytes.resize((bytes.size() + 31) / 32 * 32 + 2 * 34);
    return bytes;
  }

  ScratchFolder folder_;
};

TEST_F(GgufHeader, NamesEachInconsistency) {
  const std::string key = gguf_start(0, 1) + counted("key");
  std::string nested = key + u32(kListType);
  for (int depth = 0; depth < 100; ++depth) nested += u32(kListType) + u64(1);
  const std::string flag = counted("key") + u32(7) + "x";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"<!DOCTYPE html>", "is not a GGUF file"},
      {"version of a Git LFS pointer", "git lfs pull"},
      {"GGUF" + u32(1), "version 1"},
      {"GGUF" + u32(3U << 24U), "big-endian"},
      {gguf_start(kHuge, 0), "the number of tensors"},
      {gguf_start(0, kHuge), "the number of keys"},
      {gguf_start(0, 1) + u64(kHuge), "a string's length"},
      {key + u32(kStringType) + u64(1U << 25U), "truncated"},
      {key + u32(kListType) + u32(0) + u64(kHuge), "a list's length"},
      {key + u32(13), "not a type"},
      {nested, "nested deeper"},
      {gguf_start(0, 2) + flag + flag, "key twice"},
      {gguf_start(0, 1) + counted("general.alignment") + u32(4) + u32(0), "general.alignment"},
      {gguf_start(1, 0) + counted("a") + u32(1U << 30U), "dimensions"},
      {gguf_start(1, 0) + q8_matrix("a", 1, 33, 0), "cannot be Q8_0 of shape [1, 33]"},
      {gguf_start(1, 0) + q8_matrix("a", 0, 32, 0), "cannot be"},
      {gguf_start(1, 0) + q8_matrix("a", kHuge >> 20U, kHuge >> 20U, 0), "cannot be"},
      {gguf_start(1, 0) + q8_matrix("a", 1, 32, 1), "not aligned"},
      {gguf_start(1, 0) + q8_matrix("a", 1, 32, kHuge), "a tensor's offset"},
      {gguf_start(2, 0) + q8_matrix("a", 1, 32, 0) + q8_matrix("b", 1, 32, 32), "tensor b overlaps"},
      {gguf_start(2, 0) + q8_matrix("a", 1, 32, 0) + q8_matrix("a", 1, 32, 64), "tensor a twice"},
  };
  for (const auto& [bytes, message] : cases) EXPECT_THAT([&] { open(bytes); }, fails_with(message));
}

TEST_F(GgufHeader, NoticesTruncationAtAnyLength) {
  const std::string whole = whole_file();
  EXPECT_THAT(open(whole)->metadata().texts("words"), testing::ElementsAre("a", "b"));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT([&] { open(whole.substr(0, size)); }, fails_with("model.gguf is truncated"));
  }
}

TEST_F(GgufHeader, DamageIsRefusedByNameOrHarmless) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = whole_file();
    damaged[random() % damaged.size()] = static_cast<char>(random() % (trial % 2 == 0 ? 16 : 256));
    try {
      const auto weights = gguf::open_weights(open(damaged));
      const TensorSource source = weights->tensor("lm_head.weight", std::array<int64_t, 2>{2, 32});
      std::array<float, 64> values{};
      source.read_rows(0, source.rows, values.data());
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("model.gguf"));
    }
  }
}

}  // namespace
}  // namespace estafet
