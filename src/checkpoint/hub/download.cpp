#include "checkpoint/hub/download.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/strings.h"
#include "base/types.h"
#include "checkpoint/hub/cache.h"

namespace estafet::hub {
namespace {

constexpr size_t kSha256Digits = 64;
constexpr size_t kMaxEtagBytes = 128;

std::string size_text(double bytes) {
  if (bytes >= 1e9) return fmt::format("{:.2f} GB", bytes / 1e9);
  if (bytes >= 1e6) return fmt::format("{:.1f} MB", bytes / 1e6);
  return bytes >= 1e3 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{:.0f} B", bytes);
}

// Shows one download: as a line that redraws itself on a terminal, and elsewhere as a log line every few seconds.
class Progress {
 public:
  Progress(const RemoteFile& remote, int64_t done) : remote_(remote), done_at_start_(done) {
    log_info("Downloading {} ({}){}", remote.name, remote.size ? size_text(*remote.size) : "size unknown",
             done > 0 ? ", resuming after " + size_text(done) : "");
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  ~Progress() {
    if (drawn_) std::fputs("\r\033[K", stderr);
  }

  void update(int64_t done) {
    constexpr double kRedrawSeconds = 0.1;
    constexpr double kLogSeconds = 3;
    const Time now = Clock::now();
    if (to_seconds(now - shown_) < (terminal_ ? kRedrawSeconds : kLogSeconds)) return;
    shown_ = now;
    const double rate = std::max<double>(done - done_at_start_, 0) / to_seconds(now - started_);
    const std::string share = remote_.size > 0 ? fmt::format("{}%, ", done * 100 / *remote_.size) : "";
    const std::string line = fmt::format("{}: {}{}, {}/s", remote_.name, share, size_text(done), size_text(rate));
    if (terminal_) {
      std::fputs(fmt::format("\r{}\033[K", line).c_str(), stderr);
      drawn_ = true;
    } else {
      log_info("{}", line);
    }
  }

 private:
  const RemoteFile& remote_;
  int64_t done_at_start_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool drawn_ = false;
  Time started_ = Clock::now();
  Time shown_ = started_;
};

// A download under way. It outlives the process, so that the next one can resume it.
class PartialFile {
 public:
  explicit PartialFile(std::filesystem::path path)
      : path_(std::move(path)), file_(open_for_append(path_)), size_(std::filesystem::file_size(path_)) {}

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  void add(std::string_view bytes) {
    append(file_, bytes, path_);
    size_ += std::ssize(bytes);
  }

  void clear() {
    std::filesystem::resize_file(path_, 0);
    size_ = 0;
  }

  std::string hash(const EVP_MD* algorithm, std::string_view prefix) const {
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    ESTAFET_CHECK(EVP_DigestInit(context.get(), algorithm) == 1);
    EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
    std::vector<char> buffer(size_t{1} << 20U);
    for (int64_t offset = 0; offset < size_;) {
      const ssize_t count = pread(file_.get(), buffer.data(), buffer.size(), offset);
      if (count <= 0) fail(ErrorKind::kUnavailable, "cannot read {} back", path_.string());
      EVP_DigestUpdate(context.get(), buffer.data(), count);
      offset += count;
    }
    std::array<uint8_t, EVP_MAX_MD_SIZE> digest{};
    unsigned length = 0;
    EVP_DigestFinal(context.get(), digest.data(), &length);
    return to_hex({digest.data(), length});
  }

  void move_to(const std::filesystem::path& destination) const {
    if (fsync(file_.get()) != 0) {
      fail(ErrorKind::kUnavailable, "cannot write {}: {}", path_.string(), system_error_text());
    }
    std::filesystem::rename(path_, destination);
  }

 private:
  std::filesystem::path path_;
  FileDescriptor file_;
  int64_t size_;
};

bool is_intact(const PartialFile& file, const RemoteFile& remote) {
  if (remote.size && file.size() != *remote.size) return false;
  if (is_hex(remote.etag, kSha256Digits)) return file.hash(EVP_sha256(), {}) == remote.etag;
  if (is_commit(remote.etag)) return file.hash(EVP_sha1(), fmt::format("blob {}", file.size()) + '\0') == remote.etag;
  log_warning("The hub gives no checksum for {}, so its content is unchecked", remote.name);
  return true;
}

Reply request_rest(Client& client, const RemoteFile& remote, PartialFile& file, bool show_progress) {
  std::optional<Progress> progress;
  if (show_progress) progress.emplace(remote, file.size());
  bool first_piece = true;
  const std::string range = file.size() > 0 ? fmt::format("{}-", file.size()) : "";
  return client.get(remote.url, range, [&](const Reply& reply, std::string_view bytes) {
    // A server that ignores ranges sends the whole file.
    if (std::exchange(first_piece, false) && reply.status != 206) file.clear();
    if (remote.size && file.size() + std::ssize(bytes) > *remote.size) {
      file.clear();
      fail(ErrorKind::kUnavailable, "the hub sent more of {} than the {} bytes it announced", remote.name,
           *remote.size);
    }
    file.add(bytes);
    if (progress) progress->update(file.size());
  });
}

void receive(Client& client, const RemoteFile& remote, PartialFile& file, bool show_progress) {
  Backoff backoff;
  int64_t furthest = file.size();
  while (file.size() != remote.size) {
    Reply reply = request_rest(client, remote, file, show_progress);
    if (reply.status / 100 == 2 && reply.failure.empty()) {
      if (!remote.size || file.size() == *remote.size) return;
      reply.failure = "the download ended early";
    }
    if (reply.status == 416) {
      file.clear();
      reply.failure = "the download cannot be resumed";
    }
    if (file.size() > furthest) {
      furthest = file.size();
      backoff = {};
    }
    if (!reply.transient() || !backoff.retry(remote.name, reply)) {
      fail(ErrorKind::kUnavailable, "cannot download {}: {}; run the command again to resume", remote.name,
           reply.describe());
    }
  }
}

void check_free_space(const RemoteFile& remote, const PartialFile& file) {
  const std::filesystem::space_info space = std::filesystem::space(file.path().parent_path());
  const int64_t needed = remote.size.value_or(0) - file.size();
  // Some network file systems report no capacity at all.
  if (space.capacity == 0 || std::cmp_less_equal(needed, space.available)) return;
  fail(ErrorKind::kUnavailable, "{} needs {} MB, but {} has {} MB free; make room, or set HF_HOME to another disk",
       remote.name, needed / 1'000'000, file.path().parent_path().string(), space.available / 1'000'000);
}

std::string parse_etag(std::string etag, const std::string& name) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  if (etag.empty()) fail(ErrorKind::kUnavailable, "the hub sent no etag for {}; check HF_ENDPOINT", name);
  // Blobs are named by their etag, so any other kind is given a harmless name, of no checksum's length.
  const bool plain = etag.size() <= kMaxEtagBytes && !etag.starts_with('.') && escape_url(etag) == etag;
  return plain ? etag : "etag-" + to_hex(sha256(etag));
}

std::optional<int64_t> parse_size(std::string_view text) {
  const auto size = parse_exactly<int64_t>(text);
  return size >= 0 ? size : std::nullopt;
}

// Reads ahead, further while the reads follow each other, so that a header of megabytes takes a few requests.
class RangeReader {
 public:
  RangeReader(Environment environment, RemoteFile remote)
      : environment_(std::move(environment)), remote_(std::move(remote)), client_(environment_) {}

  void read(int64_t offset, int64_t size, void* destination) {
    const std::scoped_lock lock(mutex_);
    if (offset < start_ || offset > end()) {
      start_ = offset;
      bytes_.clear();
    }
    if (offset + size > end()) extend_to(std::min(*remote_.size, offset + size + std::ssize(bytes_)));
    bytes_.copy(static_cast<char*>(destination), size, offset - start_);
  }

 private:
  // Thrown to stop a server that ignores ranges and sends the whole file.
  struct Enough {};

  int64_t end() const { return start_ + std::ssize(bytes_); }

  Reply request_up_to(int64_t wanted) {
    int64_t received = 0;
    const int64_t first = end();
    const auto keep = [&](const Reply& reply, std::string_view piece) {
      const int64_t position =
          (reply.status == 206 ? first : 0) + std::exchange(received, received + std::ssize(piece));
      bytes_ += piece.substr(std::min(end() - position, std::ssize(piece)), wanted - end());
      if (position + std::ssize(piece) > wanted) throw Enough{};
    };
    try {
      return client_.get(remote_.url, fmt::format("{}-{}", first, wanted - 1), keep);
    } catch (const Enough&) {
      return {};
    }
  }

  void extend_to(int64_t wanted) {
    for (Backoff backoff;;) {
      Reply reply = request_up_to(wanted);
      if (end() == wanted) return;
      if (reply.status / 100 == 2 && reply.failure.empty()) reply.failure = "the reply ended early";
      if (!reply.transient() || !backoff.retry(remote_.name, reply)) {
        fail(ErrorKind::kUnavailable, "cannot read the header of {}: {}", remote_.name, reply.describe());
      }
    }
  }

  Environment environment_;
  RemoteFile remote_;
  Client client_;
  std::mutex mutex_;
  int64_t start_ = 0;
  std::string bytes_;
};

}  // namespace

RemoteFile describe_remote_file(std::string name, std::string url, const Reply& reply) {
  const auto linked_or = [&](const char* linked, const char* plain) {
    return reply.header(reply.headers.contains(linked) ? linked : plain);
  };
  std::string etag = parse_etag(linked_or("x-linked-etag", "etag"), name);
  return {std::move(name), std::move(url), std::move(etag), parse_size(linked_or("x-linked-size", "content-length"))};
}

void download(Client& client, const RemoteFile& remote, const std::filesystem::path& destination, bool show_progress) {
  PartialFile file(destination.string() + ".incomplete");
  if (remote.size && file.size() > *remote.size) file.clear();
  check_free_space(remote, file);
  // The damage may have been in what an earlier run left, so there is a second try from the start.
  for (int attempt = 0; attempt < 2; ++attempt) {
    receive(client, remote, file, show_progress);
    if (is_intact(file, remote)) return file.move_to(destination);
    log_warning("{} does not match its checksum, and is discarded", remote.name);
    file.clear();
  }
  std::filesystem::remove(file.path());
  fail(ErrorKind::kUnavailable, "{} failed its checksum twice: the hub, or a proxy on the way, sends a damaged file",
       remote.name);
}

BinaryFile::Fetch read_by_ranges(const Environment& environment, const RemoteFile& remote) {
  return std::bind_front(&RangeReader::read, std::make_shared<RangeReader>(environment, remote));
}

}  // namespace estafet::hub
