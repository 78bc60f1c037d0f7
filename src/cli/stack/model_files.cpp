#include "cli/stack/model_files.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/hub.h"
#include "cli/settings/device_settings.h"
#include "cli/settings/pooling_flags.h"
#include "cli/stack/device.h"
#include "model/pooling/loading.h"
#include "text/chat/sources.h"
#include "text/gguf_text.h"

namespace estafet {
namespace {

WeightFormat requested_format(const Flags& flags) {
  if (flags.text("load-format") == "gguf") return WeightFormat::kGguf;
  return flags.text("load-format") == "safetensors" ? WeightFormat::kSafetensors : WeightFormat::kAuto;
}

ModelRequest configuration_request(const Flags& flags) {
  return {.model = flags.text("model"),
          .revision = flags.text("revision"),
          .download_dir = flags.text("download-dir"),
          .format = requested_format(flags),
          .weights = false,
          .tokenizer = false};
}

std::optional<std::filesystem::path> find_tokenizer(const Flags& flags,
                                                    std::optional<std::filesystem::path> gguf_path) {
  if (flags.on("skip-tokenizer-init")) return std::nullopt;
  const bool own = !flags.given("tokenizer") || flags.text("tokenizer") == flags.text("model");
  if (gguf_path && own && !flags.given("tokenizer-revision")) return gguf_path;
  ModelRequest request = configuration_request(flags);
  request.tokenizer = true;
  if (flags.given("tokenizer") && Tokenizer::find_file(flags.text("tokenizer"))) {
    return flags.text("tokenizer");
  }
  if (flags.given("tokenizer") && flags.text("tokenizer") != request.model) {
    request.model = flags.text("tokenizer");
    request.revision.clear();
    request.format = WeightFormat::kAuto;
  }
  if (flags.given("tokenizer-revision")) request.revision = flags.text("tokenizer-revision");
  return resolve_model(request);
}

std::shared_ptr<const gguf::File> open_if_gguf(const std::filesystem::path& path) {
  return gguf::is_gguf_file(path) ? std::make_shared<const gguf::File>(path) : nullptr;
}

}  // namespace

ModelFiles find_model_files(const Flags& flags) {
  auto [path, file] = find_model(configuration_request(flags));
  const Json overrides = flags.json("hf-overrides");
  const int64_t length = flags.integer("max-model-len");
  // First, so that an unknown architecture is reported as such, and not as one of its settings.
  if (!file) {
    const Settings settings = read_model_settings(path, overrides);
    if (!is_pooling_architecture(settings)) check_architecture(settings);
  }
  ModelConfig config = file ? read_model_config(*file, overrides, length) : read_model_config(path, overrides, length);
  check_named_format(flags, config.scheme, file != nullptr);
  const Capabilities device = device_capabilities(flags);
  std::optional<PoolingPlan> pooling = plan_pooling(path, config.settings, read_pooling_settings(flags).wishes);
  ModelSummary summary =
      pooling ? check_pooling_config(*pooling, config, device) : check_model_config(config, {}, &device);
  if (file && file->is_remote() && flags.text("load-format") != "dummy") {
    check_model_tensors(config, *gguf::open_weights(file));
  }
  std::optional<std::filesystem::path> tokenizer = find_tokenizer(flags, file ? std::optional(path) : std::nullopt);
  return {std::move(path),   std::move(file),    std::move(tokenizer),
          std::move(config), std::move(summary), std::move(pooling)};
}

void note_unused_revisions(const Flags& flags) {
  const auto note = [&](const char* revision, const char* source) {
    std::error_code unknown;
    if (!std::filesystem::exists(flags.text(source), unknown)) return;
    flags.log_ignored({revision}, flags.text(source) + " is on this machine, not on the hub");
  };
  note("revision", "model");
  note("tokenizer-revision", flags.given("tokenizer") ? "tokenizer" : "model");
}

void fetch_weights(const Flags& flags) {
  if (flags.text("load-format") == "dummy") return;
  ModelRequest request = configuration_request(flags);
  request.weights = true;
  resolve_model(request);
}

CpuOptions with_stored_quantization(CpuOptions options, const Flags& flags, const ModelFiles& files) {
  const int bits = flags.text("load-format") == "dummy" && files.gguf ? 0 : files.config.quantized_bits;
  if (bits > 0 && options.quantization != Quantization::kInt4) {
    options.quantization = bits <= 4 ? Quantization::kInt4 : Quantization::kInt8;
  }
  return options;
}

ModelText load_model_text(const Flags& flags, const ModelFiles& files) {
  if (!files.tokenizer_path) return {};
  const std::filesystem::path& source = *files.tokenizer_path;
  const std::string mode = flags.text("tokenizer-mode");
  const std::string replacement =
      flags.text("chat-template").empty() ? built_in_chat_template(mode) : flags.text("chat-template");
  if (const auto file = source == files.path ? files.gguf : open_if_gguf(source)) {
    const Json& metadata = file->metadata().json();
    return {Tokenizer::from_gguf(metadata, file->name()),
            ChatTemplate::parse(read_gguf_chat_templates(metadata, file->name()), replacement)};
  }
  const std::optional<std::filesystem::path> path = Tokenizer::find_file(source);
  if (!path) {
    fail(ErrorKind::kNotFound, "{} is missing; name another --tokenizer, or serve token ids with --skip-tokenizer-init",
         (source / "tokenizer.json").string());
  }
  ChatTemplateFiles templates = read_chat_template_files(source);
  if (templates.sources.empty() && mode == "auto") {
    templates.sources[kDefaultTemplateName] =
        built_in_chat_template(files.config.settings.text("model_type").value_or(""));
  }
  return {Tokenizer::load(*path), ChatTemplate::parse(std::move(templates), replacement)};
}

std::unique_ptr<Weights> open_chosen_weights(const Flags& flags, const ModelFiles& files) {
  if (flags.text("load-format") == "dummy") return make_dummy_weights(files.config.scheme);
  if (!files.gguf) return open_safetensors(files.path, files.config.scheme);
  return gguf::open_weights(files.gguf->is_remote() ? std::make_shared<const gguf::File>(files.path) : files.gguf);
}

}  // namespace estafet
