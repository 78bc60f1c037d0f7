#include "cli/stack/image_loading.h"

#include <memory>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "model/loading/loader.h"
#include "model/vision/tower.h"
#include "model/vision/tower_weights.h"

namespace estafet {
namespace {

// Empty if the tower is to be loaded.
std::string reason_for_no_tower(const ServeSettings& settings, const ModelFiles& files) {
  if (files.gguf) return "a GGUF file has no vision tower";
  if (!files.config.settings.has("vision_config")) return "this model has no vision tower";
  if (settings.images.most_images > 0) return "";
  return "the server was started with --language-model-only, or a limit of 0 images";
}

// The head and each rank come to the same result.
VisionConfig read_usable_vision_config(const ModelFiles& files) {
  VisionConfig config = read_vision_config(files.path, files.config.settings);
  if (config.image_token >= files.summary.vocabulary_size) {
    fail(ErrorKind::kUnsupported, "the image token {} is outside the model's vocabulary of {}", config.image_token,
         files.summary.vocabulary_size);
  }
  const images::Processor checked(config, {});
  return config;
}

images::ImageTokens spell_image_tokens(const VisionConfig& config, const Tokenizer& tokenizer) {
  const auto spell = [added = tokenizer.added_tokens()](TokenId token) {
    for (const auto& [id, text] : added) {
      if (id == token) return std::string(text);
    }
    fail(ErrorKind::kInvalid, "the tokenizer has no added token {}, which config.json names for images", token);
  };
  if (config.family == VisionFamily::kSmolVlm) return {spell(config.image_token)};
  return {spell(config.image_token), spell(config.start_token), spell(config.end_token)};
}

// Clients are not told the cause, which names the server's files.
constexpr const char* kTowerFailed = "this server does not run the model's vision tower, and its log says why";

}  // namespace

int64_t vision_tower_bytes(const ModelFiles& files, const ServeSettings& settings) {
  if (files.pooling || !reason_for_no_tower(settings, files).empty()) return 0;
  const std::unique_ptr<Weights> weights = make_dummy_weights();
  LoadRecord record{*weights};
  try {
    load_tower_weights(read_usable_vision_config(files), Loader(record, nullptr));
  } catch (const Error&) {
    return 0;
  }
  // --quantization leaves a tower as it is.
  return record.cost.parameters * static_cast<int64_t>(size_of(settings.backend.dtype));
}

void load_image_encoder(const Flags& flags, const ServeSettings& settings, const ModelFiles& files, Backend& backend,
                        const Sharding& sharding, LoadedModel& loaded) {
  if (!reason_for_no_tower(settings, files).empty()) return;
  std::optional<VisionConfig> config;
  std::unique_ptr<Weights> weights;
  try {
    config = read_usable_vision_config(files);
    weights = open_chosen_weights(flags, files);
    check_tower(*config, *weights);
  } catch (const Error& error) {
    // The head has told of a fault in the configuration.
    if (config && sharding.stage.index + sharding.tensor.index == 0) log_warning("Serving only text: {}", error.what());
    return;
  }
  LoadedTower tower = load_tower(*config, *weights, backend, sharding.stage.share_of(files.summary.layers).begin);
  loaded.model->set_image_encoder(std::move(tower.encoder));
  loaded.tower_identity = std::move(tower.identity);
}

std::optional<images::Processor> prepare_for_images(const Flags& flags, const ModelFiles& files, const ModelText& text,
                                                    ServeSettings& settings) {
  std::string& reason = settings.api.why_no_images = reason_for_no_tower(settings, files);
  if (reason.empty() && !text.tokenizer) reason = "the server was started with --skip-tokenizer-init";
  if (!reason.empty()) return std::nullopt;
  reason = kTowerFailed;
  std::optional<images::Processor> processor;
  try {
    const VisionConfig config = read_usable_vision_config(files);
    processor.emplace(config, spell_image_tokens(config, *text.tokenizer));
  } catch (const Error& error) {
    log_warning("Serving only text: {}", error.what());
    return std::nullopt;
  }
  if (processor->config().is_mutual()) {
    settings.engine.longest_whole_run = processor->config().tile_tokens();
    settings.cache.lookahead = settings.engine.scheduler().lookahead();
  }
  const Json overrides = flags.json("mm-processor-kwargs");
  if (overrides.empty()) return processor;
  return processor->with(Settings(overrides, "--mm-processor-kwargs"));
}

void settle_images(const Flags& flags, std::optional<images::Processor> processor, ServeSettings& settings) {
  if (processor && !settings.tower_identity.empty()) {
    settings.api.images =
        std::make_shared<images::Reader>(*std::move(processor), settings.tower_identity, settings.images);
    return;
  }
  const std::string& reason = settings.api.why_no_images;
  const std::string_view shown = reason == kTowerFailed ? "only text is served" : std::string_view(reason);
  flags.log_ignored({"allowed-media-domains", "mm-processor-kwargs", "mm-processor-cache-gb"}, shown);
  if (settings.images.most_images > 0 || flags.on("language-model-only")) {
    flags.log_ignored({"limit-mm-per-prompt"}, shown);
  }
}

}  // namespace estafet
