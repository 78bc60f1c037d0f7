#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "model/drafters/chained_head.h"

namespace estafet {
namespace {

// Where a checkpoint keeps its head. All but the module lie under that.
struct MtpNames {
  std::string module;
  std::string_view layer;
  std::string_view embedding_norm;
  std::string_view state_norm;
  std::string_view join;
  std::string_view final_norm;
};

bool has_qwens_head(const Family& family) {
  return family.model_type.starts_with("qwen3_5") || family.model_type == "qwen3_next";
}

std::optional<MtpNames> find_mtp_names(const Loader& loader, const Family& family, const DecoderSpec& spec) {
  if (has_qwens_head(family)) {
    return MtpNames{"mtp", "layers.0", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm"};
  }
  constexpr auto kLikeDeepseek =
      std::to_array<std::string_view>({"deepseek_v3", "deepseek_v32", "glm4_moe", "glm4_moe_lite", "glm_moe_dsa"});
  if (std::ranges::count(kLikeDeepseek, family.model_type) == 0) return std::nullopt;
  const std::string layer = fmt::format(".layers.{}", spec.layers);
  const std::string body =
      loader.spelling({"model", "model.language_model", "language_model.model"}, layer + ".eh_proj.weight");
  return MtpNames{body + layer, "", "enorm", "hnorm", "eh_proj", "shared_head.norm"};
}

// The head's layer is one more of the family's own: it attends, with any indexer its own, and has experts if the model
// does.
Blueprint describe_with_mtp_layer(const HeadTarget& target) {
  const Settings& settings = target.config.settings;
  const int layers = target.spec.layers;
  Json longer = settings.json();
  longer["num_hidden_layers"] = layers + 1;
  for (const char* key : {"layer_types", "mlp_layer_types"}) {
    if (count_of(settings.texts(key)) == layers) longer[key].push_back(settings.texts(key).back());
  }
  if (has_qwens_head(target.family)) longer["layer_types"] = std::vector<std::string>(layers + 1, "full_attention");
  if (target.family.model_type == "glm_moe_dsa") longer["indexer_types"] = std::vector<std::string>(layers + 1, "full");
  ModelConfig config = target.config;
  config.settings = Settings(std::move(longer), settings.origin());
  return target.family.describe(config);
}

}  // namespace

bool has_mtp_head(const Loader& loader, const Family& family, const DecoderSpec& spec) {
  const std::optional<MtpNames> names = find_mtp_names(loader, family, spec);
  return names && loader.under(names->module).has(std::string(names->join) + ".weight");
}

// Of several such layers, the first makes every guess. The checkpoint's copies of the model's tables are passed over.
std::unique_ptr<HeadNetwork> load_mtp_head(const Loader& root, const HeadTarget& target) {
  const std::optional<MtpNames> names = find_mtp_names(root, target.family, target.spec);
  if (!names) {
    fail(ErrorKind::kUnsupported,
         "the method mtp is not implemented for {}, only for DeepSeek-V3 and V3.2, GLM-4.5 to GLM-5, Qwen3-Next and "
         "Qwen3.5; choose another method in --speculative-config",
         target.family.architecture);
  }
  if (!has_mtp_head(root, target.family, target.spec)) {
    fail(ErrorKind::kInvalid,
         "the checkpoint has no MTP head: {}.{}.weight is missing; choose another method in --speculative-config",
         names->module, names->join);
  }
  const Loader loader = root.under(names->module);
  const DecoderSpec& spec = target.spec;
  ChainedWeights weights{
      .vocabulary = HeadVocabulary(target), .hidden_size = spec.hidden_size, .first_layer = spec.layers};
  read_final_states(target, weights);
  weights.embedding_norm = loader.norm(names->embedding_norm, spec.hidden_size, spec.norm);
  weights.state_norm = loader.norm(names->state_norm, spec.hidden_size, spec.norm);
  weights.join.emplace(loader, std::string(names->join), spec.hidden_size, 2 * spec.hidden_size);
  weights.layers.push_back(describe_with_mtp_layer(target).load_layer(loader.under(names->layer), spec.layers));
  weights.final_norm = loader.norm(names->final_norm, spec.hidden_size, spec.norm);
  return make_chained_head(std::move(weights));
}

}  // namespace estafet
