#include "checkpoint/weight_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "checkpoint/gguf/file_names.h"

namespace estafet {
namespace {

std::vector<std::string> names_with_extension(const std::filesystem::path& folder, std::string_view extension) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(extension) && !name.starts_with('.')) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

bool stays_inside(std::string_view name) {
  const auto is_special = [](unsigned char byte) { return byte < ' ' || byte == '\\'; };
  if (name.empty() || name.front() == '/' || std::ranges::any_of(name, is_special)) return false;
  const std::filesystem::path path(name);
  return std::none_of(path.begin(), path.end(),
                      [](const auto& part) { return part.empty() || part == ".." || part == "."; });
}

// An index may name hundreds of thousands of tensors, and a Json takes linear time for each key.
WeightFiles read_weights_index(const std::filesystem::path& path) {
  const auto index = nlohmann::json::parse(read_text_file(path), nullptr, /*allow_exceptions=*/false);
  if (index.is_discarded()) fail(ErrorKind::kInvalid, "{} is not valid JSON", path.string());
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    fail(ErrorKind::kInvalid, "{} has no weight_map from tensors to files", path.string());
  }
  WeightFiles files;
  for (const auto& [tensor, value] : map->items()) {
    const std::string file = value.is_string() ? value.get<std::string>() : "";
    if (!stays_inside(file)) {
      fail(ErrorKind::kInvalid, "{} places {} in \"{}\", which is not a file inside the checkpoint", path.string(),
           tensor, file);
    }
    files[file].push_back(tensor);
  }
  return files;
}

WeightFiles find_weight_files(const std::filesystem::path& folder) {
  if (is_present(folder / kSingleWeightsFile)) return {{std::string(kSingleWeightsFile), {}}};
  if (is_present(folder / kWeightsIndexFile)) return read_weights_index(folder / kWeightsIndexFile);
  WeightFiles files;
  for (const std::string& name : names_with_extension(folder, ".safetensors")) files.try_emplace(name);
  if (!files.empty()) return files;
  refuse_other_weight_formats(folder);
  fail(ErrorKind::kNotFound, "{} has neither {} nor {}; to run without weights, pass --load-format dummy",
       folder.string(), kSingleWeightsFile, kWeightsIndexFile);
}

std::optional<std::filesystem::path> find_gguf_file(const std::filesystem::path& folder, WeightFormat format) {
  const bool has_safetensors =
      is_present(folder / kWeightsIndexFile) || !names_with_extension(folder, ".safetensors").empty();
  if (format == WeightFormat::kSafetensors || (format == WeightFormat::kAuto && has_safetensors)) return {};
  const std::vector<std::string> names = gguf::models_among(names_with_extension(folder, kGgufExtension));
  if (names.size() == 1) return folder / names.front();
  if (names.size() > 1) {
    fail(ErrorKind::kInvalid, "{} has several GGUF files; name one of them: {}", folder.string(),
         fmt::join(names, ", "));
  }
  if (format == WeightFormat::kGguf) {
    fail(ErrorKind::kNotFound, "{} has no GGUF file, which --load-format gguf asks for", folder.string());
  }
  return {};
}

void refuse_other_weight_formats(const std::filesystem::path& folder) {
  if (!names_with_extension(folder, ".safetensors").empty()) return;
  for (const std::string_view extension : {".gguf", ".bin", ".pt", ".pth"}) {
    const std::vector<std::string> names = names_with_extension(folder, extension);
    if (names.empty()) continue;
    fail(ErrorKind::kUnsupported, "{}: {}", (folder / names.front()).string(),
         extension == kGgufExtension ? "--load-format safetensors does not read GGUF"
                                     : "pickled PyTorch weights are not supported; use safetensors or GGUF");
  }
}

}  // namespace estafet
