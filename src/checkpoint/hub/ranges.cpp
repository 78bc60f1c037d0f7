#include "checkpoint/hub/ranges.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"

namespace estafet::hub {
namespace {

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
  // Leaves the reply of a server that ignores ranges.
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

BinaryFile::Fetch read_by_ranges(const Environment& environment, const RemoteFile& remote) {
  return std::bind_front(&RangeReader::read, std::make_shared<RangeReader>(environment, remote));
}

}  // namespace estafet::hub
