#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "cli/flags/flags.h"
#include "model/pooling/plan.h"
#include "model/registry.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace estafet {

struct ModelFiles {
  std::filesystem::path path;                           // a folder, or a GGUF file
  std::shared_ptr<const gguf::File> gguf;               // null for a folder
  std::optional<std::filesystem::path> tokenizer_path;  // as `path`; none with --skip-tokenizer-init
  ModelConfig config;
  ModelSummary summary;
  std::optional<PoolingPlan> pooling;  // if it gives vectors, and no text
};

struct ModelText {
  std::optional<Tokenizer> tokenizer;
  ChatTemplate chat_template;
};

// Fetches everything but the weights, so that a model which cannot run is refused before the long download.
// Of a GGUF model on the hub it reads the headers.
ModelFiles find_model_files(const Flags& flags);

// Logs a notice for --revision and --tokenizer-revision where they would apply to local files.
void note_unused_revisions(const Flags& flags);

// Completes ModelFiles::path. Dummy weights need nothing.
void fetch_weights(const Flags& flags);

// For estimates of size and speed: `options`, with the quantisation whose codes hold the stored weights.
CpuOptions with_stored_quantization(CpuOptions options, const Flags& flags, const ModelFiles& files);

ModelText load_model_text(const Flags& flags, const ModelFiles& files);

// After fetch_weights. `files` must outlive the result.
std::unique_ptr<Weights> open_chosen_weights(const Flags& flags, const ModelFiles& files);

}  // namespace estafet
