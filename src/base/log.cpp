#include "base/log.h"

#include <poll.h>
#include <pthread.h>
#include <spdlog/details/os.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "base/blocked_signals.h"
#include "base/json.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr size_t kMaxWaitingLogBytes = size_t{1} << 20U;
// After a line that took longer, nobody waits for a while. So a slow reader costs a caller at most 1% of its time.
constexpr Duration kLongestLineWait = std::chrono::milliseconds(20);
constexpr Duration kRestFromWaiting = std::chrono::seconds(2);
constexpr Duration kLongestFlush = std::chrono::seconds(1);

void write_whole_line(std::string_view line) {
  while (!line.empty()) {
    const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
    if (written >= 0) {
      line.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

// Writes lines to standard error on a thread of its own, so that a reader who stops holds up nobody. That thread may
// never return from a write, so the writer is never destroyed.
class LineWriter {
 public:
  LineWriter() {
    const BlockedSignals blocked;
    std::thread([this] { run(); }).detach();
  }
  ~LineWriter() = delete;

  // Drops the line if too much is waiting. While the reader keeps up, it is written when this returns.
  void write(std::string line) {
    std::unique_lock lock(mutex_);
    const Time now = Clock::now();
    if (lines_.empty()) {
      last_progress_ = now;
    } else if (waiting_bytes_ + line.size() > kMaxWaitingLogBytes) {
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

  // Waits for what is queued, unless the reader has stopped.
  void flush() {
    std::unique_lock lock(mutex_);
    emptied_.wait_until(lock, last_progress_ + kLongestFlush, [this] { return lines_.empty(); });
  }

  int64_t dropped() const {
    const std::scoped_lock lock(mutex_);
    return dropped_;
  }

  // The lines dropped since this last returned any. 0 while others still wait.
  int64_t take_unreported_drops() {
    const std::scoped_lock lock(mutex_);
    return lines_.empty() ? dropped_ - std::exchange(reported_, dropped_) : 0;
  }

 private:
  [[noreturn]] void run() {
    pthread_setname_np(pthread_self(), "estafet-log");
    std::unique_lock lock(mutex_);
    while (true) {
      queued_.wait(lock, [this] { return !lines_.empty(); });
      const std::string& line = lines_.front();
      lock.unlock();
      write_whole_line(line);
      lock.lock();
      waiting_bytes_ -= line.size();
      lines_.pop_front();
      last_progress_ = Clock::now();
      if (lines_.empty()) emptied_.notify_all();
    }
  }

  mutable std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable emptied_;
  std::deque<std::string> lines_;  // the first is being written
  size_t waiting_bytes_ = 0;
  Time last_progress_;
  Time waits_again_;
  int64_t dropped_ = 0;
  int64_t reported_ = 0;
};

spdlog::level::level_enum spdlog_level(LogLevel level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err,
                               spdlog::level::off};
  return kLevels.at(static_cast<size_t>(level));
}

bool lines_are_json = false;

LineWriter& standard_error() {
  static LineWriter* const writer = [] {
    std::atexit([] { standard_error().flush(); });
    return new LineWriter;
  }();
  return *writer;
}

// spdlog's own sinks wait for the reader, and its asynchronous logger does so at exit.
class StandardErrorSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t formatted;
    formatter_->format(message, formatted);
    std::string line(formatted.data(), formatted.size());
    if (coloured_ && message.level >= spdlog::level::warn && message.color_range_end > 0) {
      line.insert(message.color_range_end, "\033[m");
      line.insert(message.color_range_start, message.level == spdlog::level::warn ? "\033[1;33m" : "\033[1;31m");
    }
    standard_error().write(std::move(line));
  }

  void flush_() override {}

  bool coloured_ = isatty(STDERR_FILENO) == 1 && spdlog::details::os::is_color_terminal();
};

spdlog::logger& logger() {
  static const auto instance = [] {
    auto made = std::make_shared<spdlog::logger>("estafet", std::make_shared<StandardErrorSink>());
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
    return made;
  }();
  return *instance;
}

std::string escape_controls(const std::string& text) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      escaped += fmt::format("\\x{:02x}", byte);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

void log_line(LogLevel level, const std::string& message) {
  const std::string line = lines_are_json ? dump_json(Json(message)) : escape_controls(message);
  logger().log(spdlog_level(level), spdlog::string_view_t(line));
}

}  // namespace

void set_log_level(LogLevel level) { logger().set_level(spdlog_level(level)); }

void log_as_json() {
  lines_are_json = true;
  logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","pid":%P,"message":%v})",
                       spdlog::pattern_time_type::utc);
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  if (!logger().should_log(spdlog_level(level))) return;
  if (const int64_t dropped = standard_error().take_unreported_drops(); dropped > 0) {
    log_line(LogLevel::kWarning, fmt::format("{} log lines were dropped: standard error was not read", dropped));
  }
  log_line(level, fmt::vformat(format, args));
  // A process may exit at once after an error.
  if (level == LogLevel::kError) standard_error().flush();
}

int64_t dropped_log_lines() { return standard_error().dropped(); }

}  // namespace estafet
