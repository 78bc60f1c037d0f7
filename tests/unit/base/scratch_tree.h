#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace estafet {

// A folder for one test's files, removed with the object.
class ScratchTree {
 public:
  ScratchTree() { std::filesystem::create_directory(root_); }
  ScratchTree(const ScratchTree&) = delete;
  ScratchTree& operator=(const ScratchTree&) = delete;
  ~ScratchTree() { std::filesystem::remove_all(root_); }

  const std::filesystem::path& root() const { return root_; }

  // Returns the file's whole path.
  std::string write(const std::filesystem::path& name, std::string_view content) const {
    const std::filesystem::path path = root_ / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << content;
    return path.string();
  }

 private:
  std::filesystem::path root_ = std::filesystem::temp_directory_path() / ("estafet-" + random_hex(16));
};

}  // namespace estafet
