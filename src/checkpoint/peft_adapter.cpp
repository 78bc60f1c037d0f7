#include "checkpoint/peft_adapter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/ranges.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/strings.h"

namespace estafet {
namespace {

// What peft assumes for both r and lora_alpha.
constexpr int kPeftDefault = 8;
constexpr int64_t kLongestAdapterSide = int64_t{1} << 24U;
constexpr const char* kMergeRemedy = "merge the adapter into its base model instead";

bool is_switched_on(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  return !value.is_structured() || !value.empty();
}

// peft gives each variant of LoRA a key of one of two forms, so those that it adds later are refused too.
bool names_a_lora_variant(std::string_view key) {
  constexpr auto kVariants =
      std::to_array<std::string_view>({"modules_to_save", "lora_bias", "trainable_token_indices", "target_parameters",
                                       "layer_replication", "alora_invocation_tokens"});
  // All but the first only say how it was trained.
  constexpr auto kPlain =
      std::to_array<std::string_view>({"use_rslora", "loftq_config", "eva_config", "corda_config", "astra_config",
                                       "lora_ga_config", "megatron_config", "runtime_config"});
  if (std::ranges::count(kPlain, key) > 0) return false;
  return key.starts_with("use_") || key.ends_with("_config") || std::ranges::count(kVariants, key) > 0;
}

void refuse_lora_variants(const Settings& config) {
  constexpr auto kChangingTheBase =
      std::to_array<std::string_view>({"pissa", "olora", "corda", "astra", "loftq", "lora_ga"});
  config.require_text("peft_type", {"LORA"});
  const std::string lacking = fmt::format("only plain LoRA is supported; {}", kMergeRemedy);
  if (config.text("bias").value_or("none") != "none") config.reject("bias", lacking, ErrorKind::kUnsupported);
  for (const std::string& key : config.keys()) {
    if (names_a_lora_variant(key) && is_switched_on(*config.find(key))) {
      config.reject(key, lacking, ErrorKind::kUnsupported);
    }
  }
  const Json* start = config.find("init_lora_weights");
  const std::string method = start != nullptr && start->is_string() ? to_lower_case(start->get<std::string>()) : "";
  if (std::ranges::any_of(kChangingTheBase, [&](std::string_view name) { return method.starts_with(name); })) {
    config.reject("init_lora_weights",
                  "that changes the base model's weights; save the adapter with "
                  "path_initial_model_for_weight_conversion, or merge it",
                  ErrorKind::kUnsupported);
  }
}

Settings read_adapter_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kAdapterConfigFile;
  if (!is_present(path)) {
    fail(ErrorKind::kNotFound, "{} is missing; name the folder that peft's save_pretrained wrote", path.string());
  }
  Settings config(parse_json(wrap_python_floats(read_text_file(path)), path.string()), path.string());
  refuse_lora_variants(config);
  return config;
}

std::filesystem::path find_adapter_weights(const std::filesystem::path& folder) {
  std::filesystem::path path = folder / kAdapterWeightsFile;
  if (is_present(path)) return path;
  if (is_present(folder / "adapter_model.bin")) {
    fail(ErrorKind::kUnsupported, "{} has only adapter_model.bin, a pickle, which is never read; save it as {}",
         folder.string(), kAdapterWeightsFile);
  }
  fail(ErrorKind::kNotFound, "{} is missing", path.string());
}

// rank_pattern or alpha_pattern. Each key is a regular expression for the end of a module's name, and the first that
// matches counts.
class ModulePatterns {
 public:
  ModulePatterns(const Settings& config, std::string_view key) : values_(config.object(key)) {
    for (const std::string& name : values_ ? values_->keys() : std::vector<std::string>()) {
      const std::string pattern = fmt::format(R"((.*\.)?({})$)", name);
      int error = 0;
      PCRE2_SIZE offset = 0;
      pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.c_str()), pattern.size(), PCRE2_ANCHORED,
                                       &error, &offset, nullptr);
      if (code == nullptr) values_->reject(name, "its key is not a regular expression");
      patterns_.emplace_back(name, std::shared_ptr<pcre2_code>(code, pcre2_code_free));
    }
  }

  template <typename Value>
  std::optional<Value> find(const std::string& module,
                            std::optional<Value> (Settings::*read)(std::string_view) const) const {
    for (const auto& [name, code] : patterns_) {
      const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.c_str()), module.size(), 0, 0,
                                     match_.get(), nullptr);
      if (result >= 0) return (*values_.*read)(name);
      if (result != PCRE2_ERROR_NOMATCH) values_->reject(name, "its key takes too long to match");
    }
    return std::nullopt;
  }

 private:
  std::optional<Settings> values_;
  std::vector<std::pair<std::string, std::shared_ptr<pcre2_code>>> patterns_;
  std::shared_ptr<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

// The module that `tensor` is this matrix of. A state dict that was saved by hand still has the name "default" in it.
std::optional<std::string> module_with_matrix(std::string_view tensor, std::string_view matrix) {
  constexpr std::string_view kWrapper = "base_model.model.";
  if (tensor.starts_with(kWrapper)) tensor.remove_prefix(kWrapper.size());
  for (const std::string& end : {fmt::format(".{}.weight", matrix), fmt::format(".{}.default.weight", matrix)}) {
    if (tensor.ends_with(end)) return std::string(tensor.substr(0, tensor.size() - end.size()));
  }
  return std::nullopt;
}

std::map<std::string, PeftModule> pair_lora_matrices(const SafetensorsFile& file) {
  const std::string path = file.path().string();
  std::map<std::string, PeftModule> modules;
  for (const StoredTensor& tensor : file.tensors()) {
    const std::optional<std::string> down = module_with_matrix(tensor.name, "lora_A");
    const std::optional<std::string> name = down ? down : module_with_matrix(tensor.name, "lora_B");
    if (!name) {
      fail(ErrorKind::kUnsupported, "{} has the tensor {}, and only lora_A and lora_B of projections are supported; {}",
           path, tensor.name, kMergeRemedy);
    }
    const auto fits = [](int64_t side) { return side > 0 && side <= kLongestAdapterSide; };
    if (!tensor.dtype || tensor.shape.size() != 2 || !std::ranges::all_of(tensor.shape, fits)) {
      fail(ErrorKind::kUnsupported, "{}: tensor {} is {} of shape {}, and must be a matrix of F32, BF16 or F16", path,
           tensor.name, tensor.dtype_name, tensor.shape);
    }
    const StoredTensor*& place = down ? modules[*name].down : modules[*name].up;
    if (std::exchange(place, &tensor) != nullptr) {
      fail(ErrorKind::kInvalid, "{} has {} under two spellings", path, tensor.name);
    }
  }
  if (modules.empty()) fail(ErrorKind::kInvalid, "{} has no tensors", path);
  return modules;
}

}  // namespace

PeftAdapter::PeftAdapter(const std::filesystem::path& folder)
    : config_(read_adapter_config(folder)), file_(find_adapter_weights(folder)) {
  const ModulePatterns ranks(config_, "rank_pattern");
  const ModulePatterns alphas(config_, "alpha_pattern");
  const int usual_rank = config_.count("r").value_or(kPeftDefault);
  const double usual_alpha = config_.number("lora_alpha").value_or(kPeftDefault);
  const bool stabilised = config_.flag("use_rslora").value_or(false);
  for (auto& [name, module] : pair_lora_matrices(file_)) {
    if (module.down == nullptr || module.up == nullptr) {
      fail(ErrorKind::kInvalid, "{} lacks {} of {}", file_.path().string(), module.up == nullptr ? "lora_B" : "lora_A",
           name);
    }
    module.name = name;
    module.rank = ranks.find(name, &Settings::count).value_or(usual_rank);
    if (module.down->shape[0] != module.rank || module.up->shape[1] != module.rank) {
      fail(ErrorKind::kInvalid, "{} gives {} the rank {}, by r or rank_pattern, but lora_A is {} and lora_B is {}",
           config_.origin(), name, module.rank, module.down->shape, module.up->shape);
    }
    module.inputs = static_cast<int>(module.down->shape[1]);
    module.outputs = static_cast<int>(module.up->shape[0]);
    const double alpha = alphas.find(name, &Settings::number).value_or(usual_alpha);
    module.scale = static_cast<float>(alpha / (stabilised ? std::sqrt(module.rank) : module.rank));
    if (!std::isfinite(module.scale)) {
      fail(ErrorKind::kInvalid, "{} gives {} a lora_alpha of {}, which is too large", config_.origin(), name, alpha);
    }
    modules_.push_back(std::move(module));
  }
}

std::vector<float> PeftAdapter::read(const StoredTensor& matrix, float scale) const {
  const auto read_all = [&](int64_t /*first*/, int64_t /*count*/, void* destination) {
    file_.data().read(file_.data_offset() + matrix.begin, matrix.end - matrix.begin, destination);
  };
  std::vector<float> values =
      read_as_float32({matrix.dtype.value(), matrix.shape[0], matrix.shape[1], read_all}, 0, matrix.shape[0]);
  for (float& value : values) {
    value *= scale;
    if (!std::isfinite(value)) {
      fail(ErrorKind::kInvalid, "{}: tensor {} has a value that is not finite", file_.path().string(), matrix.name);
    }
  }
  return values;
}

}  // namespace estafet
