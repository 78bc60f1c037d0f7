#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "checkpoint/settings.h"

// The files in which sentence-transformers says what follows a model's last layer.
namespace estafet {

struct SentenceModule {
  std::string kind;  // its class, such as Pooling, Dense or Normalize
  std::filesystem::path folder;
  Settings settings;
};

// A file that is absent gives empty settings.
struct SentenceModules {
  std::vector<SentenceModule> modules;  // of modules.json, behind the transformer
  Settings transformer;                 // sentence_bert_config.json
  Settings model;                       // config_sentence_transformers.json
  Settings tokenizer;                   // tokenizer_config.json

  const SentenceModule* find(std::string_view kind) const;
};

bool lists_sentence_modules(const std::filesystem::path& folder);

// Throws an Error that names the file at fault.
SentenceModules read_sentence_modules(const std::filesystem::path& folder);

// Brings those files into `folder`. `fetch` takes a relative name, and is false if there is no such file.
void fetch_sentence_modules(const std::filesystem::path& folder, bool with_weights,
                            const std::function<bool(const std::string& name)>& fetch);

}  // namespace estafet
