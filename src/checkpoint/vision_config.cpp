#include "checkpoint/vision_config.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "base/files.h"
#include "base/json.h"
#include "checkpoint/config.h"

namespace estafet {
namespace {

// Far above any real tower, and low enough that sizes derived from them fit their types.
constexpr int kMaxTowerLayers = 256;
constexpr int kMaxTowerWidth = 1 << 16;
constexpr int kMaxTileSize = 4096;
constexpr int kMaxPatchSize = 64;
constexpr int kMaxMerge = 16;
constexpr int kMaxFrames = 8;

// What transformers assumes for a key that is absent.
constexpr std::string_view kSmolVlmTowerDefaults = R"({"hidden_size": 1152, "intermediate_size": 3072,
  "num_hidden_layers": 12, "num_attention_heads": 16, "image_size": 224, "patch_size": 32})";
constexpr std::string_view kSiglipTowerDefaults = R"({"hidden_size": 768, "intermediate_size": 3072,
  "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224, "patch_size": 16})";
constexpr std::string_view kQwenTowerDefaults = R"({"hidden_size": 1152, "intermediate_size": 4304, "depth": 27,
  "num_heads": 16, "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2,
  "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]})";

constexpr std::string_view kSmolVlmProcessorDefaults = R"({"resample": 1, "size": {"longest_edge": 1456},
  "max_image_size": {"longest_edge": 364}, "image_mean": 0.5, "image_std": 0.5})";
constexpr std::string_view kGemmaProcessorDefaults =
    R"({"resample": 2, "size": {"height": 224, "width": 224}, "image_mean": 0.5, "image_std": 0.5})";
constexpr std::string_view kQwenProcessorDefaults = R"({"resample": 3, "patch_size": 14, "merge_size": 2,
  "temporal_patch_size": 2, "size": {"shortest_edge": 3136, "longest_edge": 1003520},
  "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]})";

constexpr std::string_view kSmolVlmTokenDefaults = R"({"image_token_id": 128257, "scale_factor": 2})";
constexpr std::string_view kGemmaTokenDefaults = R"({"image_token_index": 262144, "boi_token_index": 255999,
  "eoi_token_index": 256000, "mm_tokens_per_image": 256, "hidden_size": 2304})";
constexpr std::string_view kQwen3VlTokenDefaults =
    R"({"image_token_id": 151655, "vision_start_token_id": 151652, "vision_end_token_id": 151653})";
constexpr std::string_view kQwen35TokenDefaults =
    R"({"image_token_id": 248056, "vision_start_token_id": 248053, "vision_end_token_id": 248054})";

Settings read_processor_settings(const std::filesystem::path& folder) {
  if (const std::filesystem::path path = folder / kProcessorFiles.back(); is_present(path)) {
    if (auto nested = Settings(read_config_file(path), path.string()).object("image_processor")) return *nested;
  }
  const std::filesystem::path path = folder / kProcessorFiles.front();
  if (!is_present(path)) fail(ErrorKind::kNotFound, "the checkpoint has no {}", kProcessorFiles.front());
  return {read_config_file(path), path.string()};
}

TokenId read_token_id(const Settings& settings, std::string_view key) {
  const int token = settings.integer(key).value_or(-1);
  if (token < 0) settings.reject(key, "it must be a token's id");
  return token;
}

int read_side_of_square(const Settings& settings, std::string_view key) {
  const int count = settings.required_count(key, kMaxTowerWidth);
  const auto side = static_cast<int>(std::lround(std::sqrt(count)));
  if (side * side != count) settings.reject(key, "it must be a square");
  return side;
}

std::array<float, 3> read_channel_values(const Settings& processor, std::string_view key) {
  std::vector<double> values = processor.numbers(key);
  if (values.size() == 1) values.assign(3, double{values.front()});
  const auto is_usable = [](double value) { return std::isfinite(static_cast<float>(value)); };
  if (values.size() != 3 || !std::ranges::all_of(values, is_usable)) processor.reject(key, "it must have 3 numbers");
  return {static_cast<float>(values[0]), static_cast<float>(values[1]), static_cast<float>(values[2])};
}

TowerConfig read_common_tower(const Settings& vision, const Settings& processor, std::string_view layers_key,
                              std::string_view heads_key) {
  vision.require_text("hidden_act", {"gelu_pytorch_tanh", "gelu_new", "gelu"});
  for (const char* key : {"num_channels", "in_channels"}) vision.require_number(key, 3);
  TowerConfig tower{.layers = vision.required_count(layers_key, kMaxTowerLayers),
                    .hidden_size = vision.required_count("hidden_size", kMaxTowerWidth),
                    .heads = vision.required_count(heads_key, kMaxTowerWidth),
                    .mlp_size = vision.required_count("intermediate_size", kMaxTowerWidth),
                    .exact_gelu = vision.text("hidden_act") == "gelu",
                    .epsilon = vision.positive_float("layer_norm_eps", 1e-6),
                    .patch_size = vision.required_count("patch_size", kMaxPatchSize)};
  if (tower.hidden_size % (2 * tower.heads) != 0) vision.reject(heads_key, "it must leave heads of an even size");
  if (processor.flag("do_rescale").value_or(true)) {
    tower.rescale = processor.positive("rescale_factor").value_or(1.0 / 255);
  }
  if (!processor.flag("do_normalize").value_or(true)) return tower;
  tower.mean = read_channel_values(processor, "image_mean");
  tower.deviation = read_channel_values(processor, "image_std");
  if (std::ranges::count(tower.deviation, 0.0F) > 0) processor.reject("image_std", "it must not be 0");
  return tower;
}

VisionConfig read_siglip_config(VisionFamily family, const Settings& vision, const Settings& processor) {
  VisionConfig config{.family = family,
                      .processor = processor,
                      .tower = read_common_tower(vision, processor, "num_hidden_layers", "num_attention_heads"),
                      .tile_size = vision.required_count("image_size", kMaxTileSize)};
  config.tower.table_side = config.tile_size / config.tower.patch_size;
  if (config.tower.table_side == 0) vision.reject("image_size", "it must be at least patch_size");
  return config;
}

VisionConfig read_smolvlm_config(const Settings& given, const Settings& vision, const Settings& processor) {
  const Settings settings = given.with_defaults(kSmolVlmTokenDefaults);
  VisionConfig config = read_siglip_config(VisionFamily::kSmolVlm, vision.with_defaults(kSmolVlmTowerDefaults),
                                           processor.with_defaults(kSmolVlmProcessorDefaults));
  config.tower.merge = settings.required_count("scale_factor", kMaxMerge);
  if (config.tower.table_side % config.tower.merge != 0) {
    settings.reject("scale_factor", fmt::format("it must divide the {} patches of a side", config.tower.table_side));
  }
  config.output_size = settings.required_count("hidden_size");
  config.image_token = read_token_id(settings, "image_token_id");
  return config;
}

VisionConfig read_gemma_vision_config(const Settings& given, const Settings& vision, const Settings& processor) {
  const Settings settings = given.with_defaults(kGemmaTokenDefaults)
                                .with_aliases({{"image_token_index", "image_token_id"},
                                               {"boi_token_index", "boi_token_id"},
                                               {"eoi_token_index", "eoi_token_id"}});
  vision.require_text("model_type", {"siglip_vision_model"});
  VisionConfig config = read_siglip_config(VisionFamily::kGemma3, vision.with_defaults(kSiglipTowerDefaults),
                                           processor.with_defaults(kGemmaProcessorDefaults));
  const int side = read_side_of_square(settings, "mm_tokens_per_image");
  if (config.tower.table_side % side != 0) {
    settings.reject("mm_tokens_per_image", fmt::format("its root must divide {}", config.tower.table_side));
  }
  config.tower.merge = config.tower.table_side / side;
  config.output_size = settings.required_count("hidden_size");
  config.image_token = read_token_id(settings, "image_token_index");
  config.start_token = read_token_id(settings, "boi_token_index");
  config.end_token = read_token_id(settings, "eoi_token_index");
  return config;
}

std::array<int, 2> read_rope_sections(const Settings& settings, std::array<int, 2> usual) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const std::optional<Settings> rope = settings.object(key);
    if (!rope || !rope->has("mrope_section")) continue;
    rope->require_flag("mrope_interleaved", true);
    const std::vector<int> sections = rope->integers("mrope_section");
    if (sections.size() != 3) rope->reject("mrope_section", "it must have 3 numbers");
    return {sections[1], sections[2]};
  }
  return usual;
}

VisionConfig read_qwen_vision_config(const Settings& given, const Settings& given_vision,
                                     const Settings& given_processor, bool is_qwen3_5) {
  const Settings settings = given.with_defaults(is_qwen3_5 ? kQwen35TokenDefaults : kQwen3VlTokenDefaults);
  const Settings vision = given_vision.with_defaults(kQwenTowerDefaults);
  const Settings processor = given_processor.with_defaults(kQwenProcessorDefaults);
  TowerConfig tower = read_common_tower(vision, processor, "depth", "num_heads");
  if (tower.hidden_size % (4 * tower.heads) != 0) vision.reject("num_heads", "4 must divide a head's size");
  tower.table_side = read_side_of_square(vision, "num_position_embeddings");
  tower.merge = vision.required_count("spatial_merge_size", kMaxMerge);
  tower.frames = vision.required_count("temporal_patch_size", kMaxFrames);
  tower.rope_theta = vision.object_or_empty("rope_parameters").positive("rope_theta").value_or(1e4);
  if (!is_qwen3_5) tower.deep_layers = vision.integers("deepstack_visual_indexes");
  const std::vector<int>& deep = tower.deep_layers;
  const bool ascends = std::ranges::adjacent_find(deep, std::greater_equal()) == deep.end();
  if (!deep.empty() && (!ascends || deep.front() < 0 || deep.back() >= tower.layers ||
                        count_of(deep) >= settings.required_count("num_hidden_layers"))) {
    vision.reject("deepstack_visual_indexes", "it must name the tower's layers in order, and fewer than the text has");
  }
  processor.require_number("patch_size", tower.patch_size);
  processor.require_number("merge_size", tower.merge);
  processor.require_number("temporal_patch_size", tower.frames);
  return {.family = VisionFamily::kQwen3Vl,
          .processor = processor,
          .tower = tower,
          .output_size = settings.required_count("hidden_size"),
          .image_token = read_token_id(settings, "image_token_id"),
          .start_token = read_token_id(settings, "vision_start_token_id"),
          .end_token = read_token_id(settings, "vision_end_token_id"),
          .rope_sections = read_rope_sections(settings, is_qwen3_5 ? std::array{11, 10} : std::array{20, 20})};
}

}  // namespace

VisionConfig read_vision_config(const std::filesystem::path& folder, const Settings& settings) {
  const std::string type = settings.text("model_type").value_or("");
  const bool is_smolvlm = type == "idefics3" || type == "smolvlm";
  const bool is_qwen3_5 = type == "qwen3_5" || type == "qwen3_5_moe";
  if (!is_smolvlm && !is_qwen3_5 && type != "qwen3_vl" && type != "qwen3_vl_moe" && type != "gemma3") {
    fail(ErrorKind::kUnsupported,
         "the vision tower of {} is not implemented; those of SmolVLM, Gemma 3, Qwen3-VL and Qwen3.5 are", type);
  }
  const Settings vision = settings.object("vision_config").value();
  const Settings processor = read_processor_settings(folder);
  if (is_smolvlm) return read_smolvlm_config(settings, vision, processor);
  if (type == "gemma3") return read_gemma_vision_config(settings, vision, processor);
  return read_qwen_vision_config(settings, vision, processor, is_qwen3_5);
}

}  // namespace estafet
