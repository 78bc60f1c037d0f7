#include "checkpoint/hub/snapshot.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/weight_files.h"

namespace estafet::hub {
namespace {

bool describes_file(const Reply& reply) {
  return reply.failure.empty() &&
         (reply.status == 200 || (reply.status / 100 == 3 && reply.headers.contains("x-linked-size")));
}

bool is_whole(const std::filesystem::path& blob, const RemoteFile& remote) {
  std::error_code absent;
  const uintmax_t size = std::filesystem::file_size(blob, absent);
  return !absent && (!remote.size || std::cmp_equal(size, *remote.size));
}

}  // namespace

Snapshot::Snapshot(const Environment& environment, std::string repository, std::string revision,
                   std::span<const std::string> landmarks)
    : environment_(environment),
      repository_(std::move(repository)),
      revision_(std::move(revision)),
      cache_(environment.cache, repository_),
      client_(environment) {
  static std::mutex mutex;
  static std::map<std::string, Resolution> resolved;
  const std::scoped_lock lock(mutex);
  const std::string key = fmt::format("{} {} {}", repository_, revision_, environment.cache.string());
  if (!resolved.contains(key)) resolved.emplace(key, resolve(landmarks));
  commit_ = resolved.at(key).commit;
  why_offline_ = resolved.at(key).why_offline;
}

Snapshot::Resolution Snapshot::resolve(std::span<const std::string> landmarks) {
  const std::optional<std::string> known = cache_.commit_of(revision_);
  const bool cached =
      known && std::ranges::any_of(landmarks, [&](const auto& name) { return cache_.holds(*known, name); });
  if (environment_.offline) {
    if (cached) return {*known, "HF_HUB_OFFLINE is set"};
    fail(ErrorKind::kNotFound,
         "{} is not a folder, its revision {} is not in the cache at {}, and HF_HUB_OFFLINE is set", repository_,
         revision_, environment_.cache.string());
  }

  Reply reply;
  for (const std::string& name : landmarks) {
    reply = ask(url_of(revision_, name), name, !cached);
    if (reply.status != 404) break;
  }
  if (describes_file(reply) && is_commit(reply.header("x-repo-commit"))) return {reply.header("x-repo-commit"), {}};
  if (!cached && reply.header("x-error-code") == "EntryNotFound") {
    fail(ErrorKind::kNotFound, "{0} has no {1} on the hub; a GGUF file is named in full as {0}/FILE.gguf", repository_,
         fmt::join(landmarks, " or "));
  }
  if (!cached) fail_to_resolve(reply);
  const std::string reason = fmt::format("the hub is not available ({})", reply.describe());
  log_warning("Using the cached copy of {}, because {}", repository_, reason);
  return {*known, reason};
}

std::optional<RemoteFile> Snapshot::describe(const std::string& name) {
  if (!why_offline_.empty() || cache_.known_absent(commit_, name)) return {};

  const std::string url = url_of(commit_, name);
  const Reply reply = ask(url, name, true);
  const std::string code = reply.header("x-error-code");
  if (code == "GatedRepo") fail_to_resolve(reply);
  // A mirror gives no code, and may get the file later, so only the hub's own word is remembered.
  if (code == "EntryNotFound") cache_.remember_absent(commit_, name);
  if (reply.status == 404 && (code.empty() || code == "EntryNotFound")) return {};
  if (!describes_file(reply)) {
    fail(ErrorKind::kUnavailable, "cannot download {} of {}: {}{}", name, repository_, reply.describe(),
         reply.status == 401 || reply.status == 403 ? "; check HF_TOKEN and HF_ENDPOINT" : "");
  }
  return describe_remote_file(name, url, reply);
}

bool Snapshot::fetch(const std::string& name) {
  if (cache_.holds(commit_, name)) return true;
  const std::optional<RemoteFile> remote = describe(name);
  if (!remote) return false;
  const FileDescriptor lock = cache_.lock_blob(remote->etag, name);
  const std::filesystem::path blob = cache_.blob(remote->etag);
  if (!is_whole(blob, *remote)) download(client_, *remote, blob, environment_.show_progress);
  cache_.link(commit_, name, remote->etag);
  return true;
}

BinaryFile Snapshot::open(const std::string& name) {
  const std::optional<RemoteFile> remote = cache_.holds(commit_, name) ? std::nullopt : describe(name);
  if (remote && remote->size && !is_whole(cache_.blob(remote->etag), *remote)) {
    return {fmt::format("{}/{}", repository_, name), *remote->size, read_by_ranges(environment_, *remote)};
  }
  if (!fetch(name)) fail_missing(name);
  return BinaryFile(folder() / name);
}

void Snapshot::publish(bool with_weights) const {
  if (with_weights || !cache_.commit_of(revision_)) cache_.remember_commit(revision_, commit_);
}

Reply Snapshot::ask(const std::string& url, const std::string& name, bool patient) {
  Backoff backoff;
  Reply reply = client_.head(url);
  while (patient && reply.transient() && backoff.retry(name, reply)) reply = client_.head(url);
  return reply;
}

std::string Snapshot::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", environment_.endpoint, repository_, escape_url(revision),
                     escape_url(name, "/"));
}

void Snapshot::fail_missing(const std::string& what) const {
  if (why_offline_.empty()) fail(ErrorKind::kNotFound, "{} has no {} on the hub", repository_, what);
  fail(ErrorKind::kUnavailable, "the cached copy of {} has no {}, and {}", repository_, what, why_offline_);
}

void Snapshot::fail_to_resolve(const Reply& reply) const {
  const std::string code = reply.header("x-error-code");
  if (code == "GatedRepo") {
    fail(ErrorKind::kInvalid, "{} is gated: accept its terms on the hub, and set HF_TOKEN to a token of that account",
         repository_);
  }
  if (code == "RevisionNotFound") fail(ErrorKind::kNotFound, "{} has no revision {}", repository_, revision_);
  if (reply.transient()) {
    fail(ErrorKind::kUnavailable, "{} is not a folder, is not in the cache, and the hub cannot be reached: {}",
         repository_, reply.describe());
  }
  if (describes_file(reply)) {
    fail(ErrorKind::kUnavailable, "the hub named no valid commit for {}; check HF_ENDPOINT", repository_);
  }
  fail(ErrorKind::kNotFound,
       "{} is neither a folder nor a model on the hub ({}); check the spelling, or set HF_TOKEN if it is private",
       repository_, reply.describe());
}

std::vector<std::string> list_files(const Environment& environment, const std::string& repository,
                                    const std::string& revision) {
  constexpr size_t kMaxListingBytes = size_t{32} << 20U;
  if (environment.offline) return {};
  std::string body;
  const auto keep = [&](const Reply& /*reply*/, std::string_view piece) {
    body += piece;
    if (body.size() > kMaxListingBytes) fail(ErrorKind::kTooLarge, "the hub's list of {} is too long", repository);
  };
  Client(environment)
      .get(fmt::format("{}/api/models/{}/revision/{}", environment.endpoint, repository, escape_url(revision)), "",
           keep);
  const auto listing = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  std::vector<std::string> names;
  if (!listing.contains("siblings")) return names;
  for (const auto& file : listing["siblings"]) {
    const auto* name = file.contains("rfilename") ? file["rfilename"].get_ptr<const std::string*>() : nullptr;
    if (name != nullptr && stays_inside(*name)) names.push_back(*name);
  }
  return names;
}

std::vector<std::string> list_cached_files(const Environment& environment, const std::string& repository,
                                           const std::string& revision) {
  const RepositoryCache cache(environment.cache, repository);
  const std::optional<std::string> commit = cache.commit_of(revision);
  std::vector<std::string> names;
  if (!commit) return names;
  const std::filesystem::path folder = cache.snapshot(*commit);
  std::error_code absent;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, absent)) {
    if (entry.is_regular_file(absent)) names.push_back(entry.path().lexically_relative(folder).string());
  }
  return names;
}

}  // namespace estafet::hub
