#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace estafet {

struct ConfigEntry {
  std::string key;
  // One for a scalar, the JSON text of a mapping, or one for each item of a sequence.
  std::vector<std::string> values;
  int line = 0;
};

// The top-level entries of a YAML file, less those that are null. Throws an Error that names the file.
std::vector<ConfigEntry> read_flag_file(const std::filesystem::path& path);

}  // namespace estafet
