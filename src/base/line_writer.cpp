#include "base/line_writer.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <string_view>
#include <thread>
#include <utility>

#include "base/blocked_signals.h"

namespace estafet {
namespace {

// After a line that took longer, nobody waits for a while. So a slow reader costs a caller at most 1% of its time.
constexpr Duration kLongestLineWait = std::chrono::milliseconds(20);
constexpr Duration kRestFromWaiting = std::chrono::seconds(2);
constexpr Duration kLongestFlush = std::chrono::seconds(1);

void write_whole_line(int descriptor, std::string_view line) {
  while (!line.empty()) {
    const ssize_t written = ::write(descriptor, line.data(), line.size());
    if (written >= 0) {
      line.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{.fd = descriptor, .events = POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

}  // namespace

LineWriter::LineWriter(int descriptor) : descriptor_(descriptor) {
  const BlockedSignals blocked;
  std::thread([this] { run(); }).detach();
}

void LineWriter::write(std::string line) {
  std::unique_lock lock(mutex_);
  const Time now = Clock::now();
  if (lines_.empty()) {
    last_progress_ = now;
  } else if (waiting_bytes_ + line.size() > kMaxWaitingBytes) {
    ++dropped_;
    return;
  }
  waiting_bytes_ += line.size();
  lines_.push_back(std::move(line));
  queued_.notify_one();
  if (now >= waits_again_ && !emptied_.wait_for(lock, kLongestLineWait, [this] { return lines_.empty(); })) {
    waits_again_ = now + kRestFromWaiting;
  }
}

void LineWriter::flush() {
  std::unique_lock lock(mutex_);
  emptied_.wait_until(lock, last_progress_ + kLongestFlush, [this] { return lines_.empty(); });
}

int64_t LineWriter::dropped() const {
  const std::scoped_lock lock(mutex_);
  return dropped_;
}

int64_t LineWriter::take_unreported_drops() {
  const std::scoped_lock lock(mutex_);
  return lines_.empty() ? dropped_ - std::exchange(reported_, dropped_) : 0;
}

void LineWriter::run() {
  pthread_setname_np(pthread_self(), "estafet-log");
  std::unique_lock lock(mutex_);
  while (true) {
    queued_.wait(lock, [this] { return !lines_.empty(); });
    const std::string& line = lines_.front();
    lock.unlock();
    write_whole_line(descriptor_, line);
    lock.lock();
    waiting_bytes_ -= line.size();
    lines_.pop_front();
    last_progress_ = Clock::now();
    if (lines_.empty()) emptied_.notify_all();
  }
}

}  // namespace estafet
