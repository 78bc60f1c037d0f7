#include "model/pooling/plan.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/json.h"
#include "model/pooling/encoder.h"
#include "model/registry.h"

namespace estafet {
namespace {

constexpr std::string_view kClassifierEnding = "ForSequenceClassification";
constexpr int kMostLabels = 1 << 16;

std::string first_architecture(const Settings& settings) {
  const std::vector<std::string> names = settings.texts("architectures");
  return names.empty() ? "" : names.front();
}

Settings with_architecture(const Settings& settings, const std::string& name) {
  Json object = settings.json();
  object["architectures"] = Json::array({name});
  return {std::move(object), settings.origin()};
}

bool generates_text(const Settings& settings) {
  try {
    check_architecture(settings);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// For Qwen3Model or Qwen3ForSequenceClassification, that of Qwen3ForCausalLM.
std::optional<Settings> generating_kin(const Settings& settings) {
  const std::string name = first_architecture(settings);
  for (const std::string_view ending : {kClassifierEnding, std::string_view("Model")}) {
    if (!name.ends_with(ending)) continue;
    for (const char* head : {"ForCausalLM", "LMHeadModel"}) {
      Settings kin = with_architecture(settings, name.substr(0, name.size() - ending.size()) + head);
      if (generates_text(kin)) return kin;
    }
  }
  return std::nullopt;
}

// Early files have a switch for each mode, and later ones name it.
PoolingType read_pooling_mode(const Settings& settings) {
  struct Mode {
    std::string_view name;
    std::string_view switch_name;
    PoolingType type;
  };
  constexpr std::array kModes{Mode{"cls", "pooling_mode_cls_token", PoolingType::kFirst},
                              Mode{"lasttoken", "pooling_mode_lasttoken", PoolingType::kLast},
                              Mode{"mean", "pooling_mode_mean_tokens", PoolingType::kMean}};
  std::vector<std::string> chosen = settings.texts("pooling_mode");
  const bool named = !chosen.empty();
  for (const std::string& key : settings.keys()) {
    if (!named && key.starts_with("pooling_mode_") && settings.flag(key) == true) chosen.push_back(key);
  }
  if (chosen.empty()) settings.reject("pooling_mode", "it is required");
  const auto* mode = std::ranges::find(kModes, chosen.front(), named ? &Mode::name : &Mode::switch_name);
  if (mode != kModes.end() && chosen.size() == 1) return mode->type;
  settings.reject(named ? "pooling_mode" : chosen[mode == kModes.end() ? 0 : 1],
                  "only one of cls, mean and lasttoken is supported", ErrorKind::kUnsupported);
}

// Pooling, then any Dense and LayerNorm, then perhaps Normalize. Or else LogitScore alone.
void check_module_order(const SentenceModules& files) {
  const std::vector<SentenceModule>& modules = files.modules;
  for (const SentenceModule& module : modules) {
    const bool is_first = &module == &modules.front();
    const bool is_last = &module == &modules.back();
    const bool follows = module.kind == "Dense" || module.kind == "LayerNorm" || module.kind == "Dropout" ||
                         (module.kind == "Normalize" && is_last);
    if (is_first ? module.kind == "Pooling" || (module.kind == "LogitScore" && is_last) : follows) continue;
    fail(ErrorKind::kUnsupported,
         "modules.json has {} where it is not supported; Transformer may be followed by Pooling, Dense or LayerNorm, "
         "and Normalize, in that order, or by LogitScore",
         module.kind);
  }
}

void read_label_tokens(const Settings& settings, PoolingPlan& plan) {
  if (const SentenceModule* score = plan.files.find("LogitScore")) {
    for (const char* key : {"false_token_id", "true_token_id"}) {
      if (const std::optional<int> token = score->settings.integer(key)) plan.label_tokens.push_back(*token);
    }
    if (!score->settings.has("true_token_id")) score->settings.reject("true_token_id", "it is required");
    plan.takes_odds = plan.label_tokens.size() == 2;
  }
  if (settings.has("classifier_from_token")) {
    settings.require_text("method", {"from_2_way_softmax", "no_post_processing"});
    plan.label_tokens.clear();
    plan.label_spellings = settings.texts("classifier_from_token");
    plan.takes_odds =
        settings.flag("is_original_qwen3_reranker") == true || settings.text("method") == "from_2_way_softmax";
    if (!plan.takes_odds && !settings.has("method")) {
      settings.reject("method", "classifier_from_token needs from_2_way_softmax or no_post_processing");
    }
    if (plan.takes_odds && plan.label_spellings.size() != 2) {
      settings.reject("classifier_from_token", "it must have two tokens, such as no and yes");
    }
  }
  if (plan.is_encoder && plan.has_token_labels()) {
    fail(ErrorKind::kUnsupported, "only a decoder can take tokens as labels, by LogitScore or classifier_from_token");
  }
}

PoolingType usual_pooling(const Settings& settings, const PoolingPlan& plan) {
  if (const SentenceModule* pooling = plan.files.find("Pooling")) return read_pooling_mode(pooling->settings);
  if (!plan.is_encoder) return PoolingType::kLast;
  if (plan.task == PoolingTask::kEmbed) return PoolingType::kFirst;
  settings.require_text("classifier_pooling", {"cls", "mean"});
  return settings.text("classifier_pooling") == "mean" ? PoolingType::kMean : PoolingType::kFirst;
}

}  // namespace

std::string_view name_of(PoolingType type) {
  if (type == PoolingType::kFirst) return "CLS";
  return type == PoolingType::kLast ? "LAST" : "MEAN";
}

bool is_pooling_architecture(const Settings& settings) {
  return find_encoder_family(settings) != nullptr || generating_kin(settings).has_value();
}

std::optional<PoolingPlan> plan_pooling(const std::filesystem::path& folder, const Settings& settings,
                                        const PoolingWishes& wishes) {
  const bool only_pools = is_pooling_architecture(settings);
  if (wishes.pools == false) {
    if (only_pools) settings.reject("architectures", "that generates no text; leave out --runner generate");
    return std::nullopt;
  }
  if (!only_pools && !wishes.pools && !lists_sentence_modules(folder)) return std::nullopt;
  PoolingPlan plan{.is_encoder = find_encoder_family(settings) != nullptr, .files = read_sentence_modules(folder)};
  const bool has_own_head = first_architecture(settings).ends_with(kClassifierEnding);
  const bool scores = plan.files.model.text("model_type") == "CrossEncoder" || plan.files.find("LogitScore") != nullptr;
  const bool classifies =
      scores || (has_own_head && plan.files.find("Pooling") == nullptr) || settings.has("classifier_from_token");
  plan.task = wishes.task.value_or(classifies ? PoolingTask::kClassify : PoolingTask::kEmbed);
  // The modules are for the task that they were saved for.
  if ((plan.task == PoolingTask::kClassify) != scores) plan.files.modules.clear();
  check_module_order(plan.files);
  if (plan.task == PoolingTask::kClassify) read_label_tokens(settings, plan);
  plan.type = wishes.type ? *wishes.type : usual_pooling(settings, plan);
  return plan;
}

ModelConfig as_headless_decoder(ModelConfig config) {
  Json object = generating_kin(config.settings).value_or(config.settings).json();
  object["tie_word_embeddings"] = true;
  if (object.contains(kTextTyingKey)) object[kTextTyingKey] = true;
  config.settings = Settings(std::move(object), config.settings.origin());
  return config;
}

std::vector<std::string> read_labels(const Settings& settings) {
  const std::optional<Settings> names = settings.object("id2label");
  const int count = settings.count("num_labels").value_or(names ? count_of(names->json()) : 2);
  if (count < 1 || count > kMostLabels) {
    settings.reject(settings.has("num_labels") ? "num_labels" : "id2label",
                    fmt::format("there must be from 1 to {} labels", kMostLabels));
  }
  std::vector<std::string> labels(count);
  for (int index = 0; index < count; ++index) labels[index] = fmt::format("LABEL_{}", index);
  if (!names) return labels;
  for (const auto& [key, name] : names->json().items()) {
    int index = -1;
    std::from_chars(key.data(), key.data() + key.size(), index);
    if (index >= 0 && index < count) labels[index] = name.is_string() ? name.get<std::string>() : dump_json(name);
  }
  return labels;
}

}  // namespace estafet
