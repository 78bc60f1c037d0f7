#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

// How publishers name GGUF files.
namespace estafet::gguf {

// All parts of the model, if `name` ends as NAME-00002-of-00003.gguf does. Otherwise just `name`.
std::vector<std::string> part_names(const std::string& name);

// The first part of each model, sorted. Leaves out companions, such as a vision tower.
std::vector<std::string> models_among(std::span<const std::string> names);

// What OWNER/NAME:QUANT asks for.
struct WantedModel {
  std::string repository;
  std::string quantization;

  // Of a single file in the top folder.
  std::vector<std::string> usual_names() const;
  // A model that has one of those names, but for its case, its folder and its parts.
  std::optional<std::string> find_usual(std::span<const std::string> names) const;
  // That, or else the model with the quantisation as a word of its name. Throws if there are several.
  std::optional<std::string> find(std::span<const std::string> names) const;
};

}  // namespace estafet::gguf
