#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/binary_file.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/environment.h"

namespace estafet::hub {

// One commit of one model, fetched file by file. Without the hub, it is what the cache holds.
class Snapshot {
 public:
  // Finds the commit that `revision` names by asking for `landmarks`, of which the repository must have one.
  // A process asks once, so its files come from one commit and it waits for a dead hub only once.
  Snapshot(const Environment& environment, std::string repository, std::string revision,
           std::span<const std::string> landmarks);

  std::filesystem::path folder() const { return cache_.snapshot(commit_); }

  // False if there is no such file.
  bool fetch(const std::string& name);
  bool has(const std::string& name) { return cache_.holds(commit_, name) || describe(name); }
  // The cached file, or else one that asks the hub for just what is read. Throws if there is no such file.
  BinaryFile open(const std::string& name);
  [[noreturn]] void fail_missing(const std::string& what) const;

  // Points the cache's revision at this commit. Without weights, it does not displace a commit that was there before.
  void publish(bool with_weights) const;

 private:
  struct Resolution {
    std::string commit;
    std::string why_offline;  // empty while the hub is in use
  };

  Resolution resolve(std::span<const std::string> landmarks);
  std::optional<RemoteFile> describe(const std::string& name);
  // HEAD. It tries again after a transient failure only if it is `patient`.
  Reply ask(const std::string& url, const std::string& name, bool patient);
  std::string url_of(const std::string& revision, const std::string& name) const;
  [[noreturn]] void fail_to_resolve(const Reply& reply) const;

  const Environment& environment_;
  std::string repository_;
  std::string revision_;
  RepositoryCache cache_;
  Client client_;
  std::string commit_;
  std::string why_offline_;
};

// The paths of a repository's files. Empty if the hub does not list them, and asking for a file then gives the reason.
std::vector<std::string> list_files(const Environment& environment, const std::string& repository,
                                    const std::string& revision);

std::vector<std::string> list_cached_files(const Environment& environment, const std::string& repository,
                                           const std::string& revision);

}  // namespace estafet::hub
