#include "checkpoint/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/hash.h"
#include "base/log.h"

namespace estafet::hub {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path) {
  throw std::filesystem::filesystem_error("cannot write", path, std::error_code(errno, std::generic_category()));
}

// A neighbour to rename into place, so that a reader never sees half a file.
std::filesystem::path staging_path(const std::filesystem::path& path) {
  return path.parent_path() / (".tmp-" + random_hex(16));
}

std::string folder_name(std::string repository) {
  if (const size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
  return "models--" + repository;
}

}  // namespace

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

RepositoryCache::RepositoryCache(const std::filesystem::path& cache, const std::string& repository)
    : root_(cache / folder_name(repository)), locks_(cache / ".locks" / folder_name(repository)) {}

std::optional<std::string> RepositoryCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const std::filesystem::path reference = root_ / "refs" / revision;
  if (!std::filesystem::is_regular_file(reference)) return {};
  std::string commit = read_text_file(reference);
  commit.erase(commit.find_last_not_of(" \n") + 1);
  if (!is_commit(commit)) return {};
  return commit;
}

void RepositoryCache::remember_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const std::filesystem::path reference = root_ / "refs" / revision;
  const std::filesystem::path staged = staging_path(reference);
  append(open_for_append(staged), commit, staged);
  std::filesystem::rename(staged, reference);
}

bool RepositoryCache::holds(const std::string& commit, const std::string& name) const {
  return std::filesystem::is_regular_file(snapshot(commit) / name);
}

bool RepositoryCache::known_absent(const std::string& commit, const std::string& name) const {
  return std::filesystem::exists(root_ / ".no_exist" / commit / name);
}

void RepositoryCache::remember_absent(const std::string& commit, const std::string& name) const {
  try {
    open_for_append(root_ / ".no_exist" / commit / name);
  } catch (const std::filesystem::filesystem_error& error) {
    log_debug("{}", error.what());  // a read-only cache still serves what it holds
  }
}

FileDescriptor RepositoryCache::lock_blob(const std::string& etag, const std::string& name) const {
  const std::filesystem::path path = locks_ / (etag + ".lock");
  FileDescriptor lock = open_for_append(path);
  // Some network file systems have no locks. The checksum still keeps a garbled file out of the cache.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return lock;
  log_info("Waiting for another process that is downloading {}", name);
  while (flock(lock.get(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_to_write(path);
  }
  return lock;
}

void RepositoryCache::link(const std::string& commit, const std::string& name, const std::string& etag) const {
  const std::filesystem::path path = snapshot(commit) / name;
  const std::filesystem::path staged = staging_path(path);
  std::filesystem::create_directories(path.parent_path());
  std::error_code no_links;
  std::filesystem::create_symlink(blob(etag).lexically_relative(path.parent_path()), staged, no_links);
  if (no_links) std::filesystem::copy_file(blob(etag), staged);
  std::filesystem::rename(staged, path);
}

FileDescriptor open_for_append(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) fail_to_write(path);
  return file;
}

void append(const FileDescriptor& file, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to_write(path);
    if (count > 0) bytes.remove_prefix(count);
  }
}

}  // namespace estafet::hub
