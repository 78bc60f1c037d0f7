#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "checkpoint/config.h"
#include "checkpoint/sentence_modules.h"

namespace estafet {

enum class PoolingTask : uint8_t { kEmbed, kClassify };

// Which of an input's last hidden states make its vector.
enum class PoolingType : uint8_t { kFirst, kLast, kMean };

// As vLLM names them: CLS, LAST and MEAN.
std::string_view name_of(PoolingType type);

// What the flags ask for. The checkpoint decides whatever they leave open.
struct PoolingWishes {
  std::optional<bool> pools;
  std::optional<PoolingTask> task;
  std::optional<PoolingType> type;
};

// How a checkpoint is served if it gives vectors, and no text.
struct PoolingPlan {
  PoolingTask task = PoolingTask::kEmbed;
  PoolingType type = PoolingType::kFirst;
  bool is_encoder = false;
  SentenceModules files;

  // A decoder may take the logits of these tokens as its labels. A config.json gives their spellings, which the caller
  // looks up.
  std::vector<TokenId> label_tokens;
  std::vector<std::string> label_spellings;
  bool takes_odds = false;  // its one label is the second token's logit less the first's

  bool has_token_labels() const { return !label_tokens.empty() || !label_spellings.empty(); }
  // Whether the checkpoint's own classifier makes the labels, and no module does.
  bool has_classifier() const {
    return task == PoolingTask::kClassify && !has_token_labels() && files.find("Pooling") == nullptr;
  }
};

// Whether the architecture is an encoder that runs, or a decoder that was saved without its output head.
bool is_pooling_architecture(const Settings& settings);

// Nothing for a model that generates text. Throws an Error that names the setting or the file that cannot be followed.
std::optional<PoolingPlan> plan_pooling(const std::filesystem::path& folder, const Settings& settings,
                                        const PoolingWishes& wishes);

// The configuration under which a decoder's family loads it, with no output head but its embedding.
ModelConfig as_headless_decoder(ModelConfig config);

// Their names, by index.
std::vector<std::string> read_labels(const Settings& settings);

}  // namespace estafet
