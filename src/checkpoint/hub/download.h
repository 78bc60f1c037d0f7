#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/binary_file.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/environment.h"

namespace estafet::hub {

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  // the SHA-256 of a large file, or the Git hash of a small one
  std::optional<int64_t> size;
};

// What a successful HEAD request says. The etag is safe to use as a file's name.
RemoteFile describe_remote_file(std::string name, std::string url, const Reply& reply);

// Continues `destination`.incomplete, checks it and renames it. The caller holds the blob's lock.
void download(Client& client, const RemoteFile& remote, const std::filesystem::path& destination, bool show_progress);

// Reads pieces of a file whose size is known, and stores none. No checksum covers them, so they must not be weights.
BinaryFile::Fetch read_by_ranges(const Environment& environment, const RemoteFile& remote);

}  // namespace estafet::hub
