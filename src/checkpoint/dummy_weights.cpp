#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <string_view>

#include "base/error.h"
#include "base/hash.h"
#include "checkpoint/weights.h"

namespace estafet {
namespace {

struct Spread {
  float magnitude = 1;  // typical
  bool either_sign = true;
};

// Matrices keep their input's variance. Attention is sharp and its share of the residual small, because averaging
// over the prompt would otherwise make every position alike, and so every next token. The final norm scales the
// logits, and its random signs keep a tied head from predicting the token that it was given.
Spread spread_of(std::string_view name, int64_t columns) {
  const float unit = 1 / std::sqrt(static_cast<float>(columns));
  if (name.ends_with("embed_tokens.weight") || name == "lm_head.weight") return {1};
  if (name.ends_with("norm.weight") && name.find(".layers.") == std::string_view::npos) return {2 * unit};
  if (name.ends_with("q_norm.weight")) return {2, false};
  if (name.ends_with("norm.weight")) return {1, false};
  if (name.ends_with(".bias") || name.ends_with("correction_bias")) return {0.05F};
  if (name.ends_with("q_proj.weight") || name.ends_with("q_b_proj.weight")) return {2 * unit};
  if (name.ends_with("o_proj.weight")) return {unit / 2};
  return {unit};
}

// Makes four bfloat16 values from each random word, with magnitudes that span one octave.
class DummyTensor {
 public:
  DummyTensor(std::string_view name, int64_t rows, int64_t columns)
      : seed_(checksum(name.data(), name.size())), rows_(rows), columns_(columns) {
    constexpr uint64_t kEachLane = 0x0001000100010001U;
    constexpr float kOctaveMean = 1.45F;
    const Spread spread = spread_of(name, columns);
    smallest_ = float_to_bfloat16(spread.magnitude / kOctaveMean) * kEachLane;
    random_bits_ = (spread.either_sign ? 0x807fU : 0x007fU) * kEachLane;
  }

  void operator()(int64_t first, int64_t count, void* destination) const {
    const int64_t words = row_bytes() / kWordBytes;
    for (int64_t row = 0; row < count; ++row) {
      char* output = static_cast<char*>(destination) + row * row_bytes();
      const uint64_t counter = mix64(seed_ + first + row);
      for (int64_t index = 0; index < words; ++index) {
        const uint64_t values = word(counter + index);
        std::memcpy(output + index * kWordBytes, &values, kWordBytes);
      }
      const uint64_t tail = word(counter + words);
      std::memcpy(output + words * kWordBytes, &tail, row_bytes() % kWordBytes);
    }
  }

  uint64_t digest() const { return mix64(mix64(word(seed_) ^ rows_) ^ columns_) ^ seed_; }

 private:
  static constexpr int64_t kWordBytes = sizeof(uint64_t);

  int64_t row_bytes() const { return columns_ * static_cast<int64_t>(size_of(DType::kBFloat16)); }
  uint64_t word(uint64_t counter) const { return smallest_ + (mix64(counter) & random_bits_); }

  uint64_t seed_;
  int64_t rows_;
  int64_t columns_;
  uint64_t smallest_ = 0;
  uint64_t random_bits_ = 0;
};

class DummyWeights final : public Weights {
 public:
  bool made_up() const override { return true; }
  bool contains(const std::string& /*name*/) const override { return true; }

  TensorSource tensor(const std::string& name, std::span<const int64_t> shape) override {
    ESTAFET_CHECK(!shape.empty() && shape.back() > 0);
    const int64_t rows = std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
    const DummyTensor tensor(name, rows, shape.back());
    tensors_.insert_or_assign(name, tensor);
    return {DType::kBFloat16, rows, shape.back(), tensor};
  }

  IntegerSource integers(const std::string& name, std::span<const int64_t> /*shape*/, int64_t limit) override {
    return [limit, seed = checksum(name.data(), name.size())](int64_t first, int64_t count) {
      std::vector<int64_t> values(count);
      for (int64_t& value : values) value = static_cast<int64_t>(mix64(seed + first++) % limit);
      return values;
    };
  }

  std::vector<std::string> unused() const override { return {}; }

  uint64_t digest() override {
    uint64_t digest = 0;
    for (const auto& [name, tensor] : tensors_) digest = mix64(digest ^ tensor.digest());
    return digest;
  }

 private:
  std::map<std::string, DummyTensor> tensors_;
};

}  // namespace

std::unique_ptr<Weights> make_dummy_weights() { return std::make_unique<DummyWeights>(); }

}  // namespace estafet
