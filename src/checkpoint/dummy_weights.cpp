#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/random_codes.h"
#include "checkpoint/stored_weights.h"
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
    const int64_t rows = elements_in(shape.first(shape.size() - 1));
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

// Made-up weights take the first spelling of each name, and a checkpoint's lists its own. This leaves what the two
// share, with a dot on either side: the part from `layers` on, without the block around experts or their numbers.
std::string in_common_spelling(std::string_view module) {
  std::string text = fmt::format(".{}.", module);
  if (const size_t at = text.find(".layers."); at != std::string::npos) {
    const std::string_view tower(text.data(), at);
    if (tower.empty() || tower.ends_with(".model") || tower.ends_with(".language_model") || tower == ".backbone") {
      const auto is_in = [&](std::string_view part) { return tower.find(part) != std::string_view::npos; };
      if (!is_in("vis") && !is_in("audio")) text.erase(0, at);
    }
  }
  for (const std::string_view block : {".block_sparse_moe.", ".ffn.", ".feed_forward.", ".mixer.", ".mlp."}) {
    for (const std::string_view inner : {"experts", "shared_expert"}) {
      const size_t at = text.find(fmt::format("{}{}", block, inner));
      if (at != std::string::npos) text.erase(at, block.size() - 1);
    }
  }
  constexpr std::string_view kExperts = ".experts.";
  if (const size_t at = text.find(kExperts); at != std::string::npos) text.resize(at + kExperts.size());
  return text;
}

// The modules that a rule names, and all that lie inside them.
class ModuleList {
 public:
  explicit ModuleList(const std::vector<std::string>& entries) {
    for (const std::string& entry : entries) {
      if (entry.starts_with("re:")) {
        patterns_.push_back(compile(entry.substr(3)));
      } else if (entry.find('*') != std::string::npos) {
        wildcards_.push_back(fmt::format("*{}*", in_common_spelling(entry)));
      } else {
        names_.insert(in_common_spelling(entry));
      }
    }
  }

  bool names(const std::string& module) const {
    const std::string text = in_common_spelling(module);
    for (size_t first = 0; first != std::string::npos; first = text.find('.', first + 1)) {
      for (size_t last = text.find('.', first + 1); last != std::string::npos; last = text.find('.', last + 1)) {
        if (names_.contains(text.substr(first, last + 1 - first))) return true;
      }
    }
    const auto fits = [&](const std::string& wildcard) { return fnmatch(wildcard.c_str(), text.c_str(), 0) == 0; };
    return std::ranges::any_of(wildcards_, fits) ||
           std::ranges::any_of(patterns_, [&](const auto& pattern) { return matches(*pattern, module); });
  }

 private:
  static std::shared_ptr<pcre2_code> compile(const std::string& pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.c_str()), pattern.size(), PCRE2_ANCHORED,
                                     &error, &offset, nullptr);
    if (code == nullptr) {
      fail(ErrorKind::kInvalid, "quantization_config has re:{}, which is not a valid pattern", pattern);
    }
    return {code, pcre2_code_free};
  }

  static bool matches(const pcre2_code& pattern, const std::string& module) {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                    pcre2_match_data_free);
    const auto* text = reinterpret_cast<PCRE2_SPTR>(module.c_str());
    return pcre2_match(&pattern, text, module.size(), 0, 0, match.get(), nullptr) >= 0;
  }

  std::set<std::string> names_;
  std::vector<std::string> wildcards_;
  std::vector<std::shared_ptr<pcre2_code>> patterns_;
};

// As against embeddings, routers and small tables, which a rule for every projection leaves alone.
bool is_quantizable_projection(const std::string& module) {
  constexpr auto kMarks = std::to_array<std::string_view>({"_proj", "_linear", ".c_fc", ".c_attn", ".experts."});
  return std::ranges::any_of(kMarks, [&](std::string_view mark) { return module.find(mark) != std::string::npos; });
}

float magnitude_of_first_row(const TensorSource& source) {
  ESTAFET_CHECK(source.dtype == DType::kBFloat16);
  std::vector<uint16_t> row(source.columns);
  source.read_rows(0, 1, row.data());
  const double squares = std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(),
                                               [](uint16_t bits) { return std::pow(bfloat16_to_float(bits), 2); });
  return static_cast<float>(std::sqrt(squares / static_cast<double>(row.size())));
}

class DummyCodes final : public Weights {
 public:
  explicit DummyCodes(const QuantizationScheme& scheme) : rules_(scheme.rules) {
    lists_.reserve(rules_.size());
    for (const QuantizationScheme::Rule& rule : rules_) lists_.emplace_back(rule.modules);
  }

  bool made_up() const override { return true; }
  bool contains(const std::string& name) const override { return plain_->contains(name); }

  TensorSource tensor(const std::string& name, std::span<const int64_t> shape) override {
    TensorSource plain = plain_->tensor(name, shape);
    const bool matrix = name.ends_with(".weight") ? shape.size() == 2 : shape.size() == 3 && name.ends_with("_proj");
    if (!matrix || plain.columns % kQuantizedColumnMultiple != 0) return plain;
    std::optional<QuantizedForm> form = form_of(name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name);
    if (!form) return plain;
    const auto columns = static_cast<int>(plain.columns);
    form->group_size =
        form->group_size == QuantizationScheme::kWholeRow ? columns : std::gcd(form->group_size, columns);
    if (form->block_size == QuantizationScheme::kWholeRow) form->block_size = columns;
    const uint64_t seed = checksum(name.data(), name.size());
    const std::array<int, 5> traits{static_cast<int>(form->kind), form->bits, form->group_size,
                                    static_cast<int>(form->factor_type), form->block_size};
    digests_[name] = checksum(traits.data(), sizeof(traits), seed);
    return make_quantized_source(plain.rows, columns,
                                 make_random_codes(*form, columns, seed, magnitude_of_first_row(plain)));
  }

  IntegerSource integers(const std::string& name, std::span<const int64_t> shape, int64_t limit) override {
    return plain_->integers(name, shape, limit);
  }

  std::vector<std::string> unused() const override { return {}; }

  uint64_t digest() override {
    uint64_t digest = plain_->digest();
    for (const auto& [name, own] : digests_) digest = mix64(digest ^ own);
    return digest;
  }

 private:
  std::optional<QuantizedForm> form_of(const std::string& module) const {
    const bool projection = is_quantizable_projection(module);
    if (!projection && module != "lm_head") return {};
    for (size_t index = 0; index < rules_.size(); ++index) {
      if (rules_[index].modules.empty() ? projection : lists_[index].names(module)) return rules_[index].form;
    }
    return {};
  }

  std::unique_ptr<Weights> plain_ = make_dummy_weights();
  std::vector<QuantizationScheme::Rule> rules_;
  std::vector<ModuleList> lists_;
  std::map<std::string, uint64_t> digests_;
};

}  // namespace

std::unique_ptr<Weights> make_dummy_weights() { return std::make_unique<DummyWeights>(); }

std::unique_ptr<Weights> make_dummy_weights(const QuantizationScheme& scheme) {
  return std::make_unique<DummyCodes>(scheme);
}

}  // namespace estafet
