#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "checkpoint/weight_files.h"

namespace estafet {

namespace gguf {
class File;
}

// The configuration files are always fetched. Nothing is fetched twice, so a caller can check a model's
// configuration before it asks for the weights.
struct ModelRequest {
  std::string model;     // a folder, a GGUF file, or on the hub OWNER/NAME, OWNER/NAME/FILE.gguf or OWNER/NAME:QUANT
  std::string revision;  // a branch, tag or commit; empty for main
  std::string download_dir;  // replaces the cache folder that the environment names
  WeightFormat format = WeightFormat::kAuto;
  bool weights = true;
  bool tokenizer = true;  // with the chat template
};

// The folder that holds the model's files, or its GGUF file, after downloading what the Hugging Face cache lacks.
// A GGUF model is fetched whole, whatever the request asks for.
std::filesystem::path resolve_model(const ModelRequest& request);

// The folder of a peft adapter, which `adapter` names as a folder or as an id on the hub.
std::filesystem::path resolve_adapter(const std::string& adapter, const std::string& download_dir);

struct FoundModel {
  std::filesystem::path path;              // as resolve_model() gives it
  std::shared_ptr<const gguf::File> gguf;  // null for a folder
};

// The same, but unless the request asks for weights, a GGUF model stays on the hub and only its headers are read.
FoundModel find_model(const ModelRequest& request);

}  // namespace estafet
