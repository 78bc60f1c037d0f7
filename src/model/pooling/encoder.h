#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "backend/encoder_ops.h"
#include "checkpoint/config.h"
#include "model/pooling/head.h"
#include "model/pooling/plan.h"
#include "model/pooling/pooling_model.h"

namespace estafet {

struct EncoderLayer {
  std::unique_ptr<Norm> attention_norm;  // may be null
  std::unique_ptr<Linear> queries_keys_values;
  std::shared_ptr<const Rope> rope;  // may be null
  SegmentAttention attention;
  std::unique_ptr<Linear> attention_output;
  std::unique_ptr<Norm> mlp_norm;
  std::unique_ptr<Linear> inner;
  std::unique_ptr<Linear> outer;
};

// A transformer whose tokens see each other in both directions. After a survey, its weights are null.
struct EncoderWeights {
  int vocabulary_size = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int most_tokens = 0;
  // A norm follows each residual connection, as in BERT. Otherwise it comes before each block.
  bool norms_follow = false;
  // RoBERTa counts positions from behind this id, which is also the position of each token that has it.
  std::optional<TokenId> padding;

  std::unique_ptr<Linear> words;
  std::unique_ptr<Values> types;      // may be null
  std::unique_ptr<Values> positions;  // may be null
  std::unique_ptr<Norm> embedding_norm;
  std::vector<EncoderLayer> layers;
  std::unique_ptr<Norm> final_norm;  // may be null
};

// In both functions `loader` is at the checkpoint's root.
struct EncoderFamily {
  std::string_view name;  // that its architectures start with
  std::string_view model_type;
  EncoderWeights (*load)(const ModelConfig& config, const Loader& loader);
  void (*load_classifier)(const Settings& settings, const Loader& loader, int labels, PoolingHead& head);
};

std::vector<EncoderFamily> bert_encoders();
std::vector<EncoderFamily> modern_bert_encoders();

// Null if it is none, or has a head for another task.
const EncoderFamily* find_encoder_family(const Settings& settings);

// Reads the sizes that every encoder has, and leaves its layers empty but for their attention.
EncoderWeights read_encoder_shape(const Settings& settings);
// GELU, which is the default, or SiLU.
Gating read_encoder_activation(const Settings& settings, std::string_view key);

std::unique_ptr<PoolingModel> make_encoder(EncoderWeights weights, PoolingType type, PoolingHead head,
                                           Backend& backend);

}  // namespace estafet
