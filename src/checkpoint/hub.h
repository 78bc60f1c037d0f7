#pragma once

#include <filesystem>
#include <string>

namespace estafet {

// The configuration files are always fetched. Nothing is fetched twice, so a caller can check a model's
// configuration before it asks for the weights.
struct ModelRequest {
  std::string model;         // a folder, or an id on the Hugging Face hub
  std::string revision;      // a branch, tag or commit; empty for main
  std::string download_dir;  // replaces the cache folder that the environment names
  bool weights = true;
  bool tokenizer = true;  // with the chat template
};

// The folder that holds the model's files, after downloading those that the Hugging Face cache lacks.
std::filesystem::path resolve_model(const ModelRequest& request);

}  // namespace estafet
