#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"

namespace estafet::hub {

bool is_hex(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

// One model's part of the Hugging Face cache, laid out as huggingface_hub does, so that either reads what the other
// wrote. Callers pass only names that stay inside a folder.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, const std::string& repository);

  std::optional<std::string> commit_of(const std::string& revision) const;
  void remember_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }
  bool holds(const std::string& commit, const std::string& name) const;
  bool known_absent(const std::string& commit, const std::string& name) const;
  void remember_absent(const std::string& commit, const std::string& name) const;

  std::filesystem::path blob(const std::string& etag) const { return root_ / "blobs" / etag; }
  // Waits until no other process is writing the blob. Closing the descriptor lets the next one in.
  FileDescriptor lock_blob(const std::string& etag, const std::string& name) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

 private:
  std::filesystem::path root_;
  std::filesystem::path locks_;
};

// Opens a file to read and append, creating it and its folders if need be.
FileDescriptor open_for_append(const std::filesystem::path& path);

void append(const FileDescriptor& file, std::string_view bytes, const std::filesystem::path& path);

}  // namespace estafet::hub
