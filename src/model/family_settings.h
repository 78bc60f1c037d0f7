#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/family.h"
#include "model/layers/self_attention.h"

// Readers of the settings that several families spell alike.

namespace estafet {

// Far above any real model, and low enough that sizes derived from them fit their types.
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadSize = 512;
inline constexpr int kMaxMlpSize = 1 << 18;
inline constexpr int kMaxRank = 1 << 14;        // of a low-rank projection
inline constexpr int kMaxKeptTokens = 1 << 15;  // by an indexer
inline constexpr int kMaxGroupSize = 256;       // the tokens of a pooled row

// With the values of `defaults`, a JSON object, for the keys that are absent.
ModelConfig with_defaults(ModelConfig config, std::string_view defaults);

DecoderSpec read_decoder_spec(const Settings& settings, std::string_view epsilon_key = "rms_norm_eps");

// The heads and the scale, without a rope. The default head size is hidden_size / num_attention_heads.
AttentionSpec read_attention_heads(const Settings& settings, const DecoderSpec& spec,
                                   std::optional<int> default_head_size = {});

// For a family whose rope turns the whole head.
RopeTable read_whole_rope(const ModelConfig& config, int head_size);

// A list with a text for each layer, or nothing if it is absent. Each must be one of `known`.
std::vector<std::string> read_layer_types(const Settings& settings, int layers,
                                          std::initializer_list<std::string_view> known,
                                          std::string_view key = "layer_types");

// Makes an indexer keep whole groups of the size `group_key`, up to a budget of tokens.
void read_index_groups(const Settings& settings, std::string_view budget_key, std::string_view group_key,
                       IndexerSpec& indexer);

// sliding_window, where null means none. An absent key means 4096, as in transformers.
int read_sliding_window(const Settings& settings);

// Gives `window` to the layers that layer_types marks, or without that setting to those from `first_layer` on.
std::vector<int> assign_windows(const Settings& settings, int layers, int window, int first_layer);

// These pass a setting that is absent.
void require_flag(const Settings& settings, std::string_view key, bool supported);
void require_number(const Settings& settings, std::string_view key, double supported);
void require_text(const Settings& settings, std::string_view key, std::initializer_list<std::string_view> supported);
void require_silu(const Settings& settings);

}  // namespace estafet
