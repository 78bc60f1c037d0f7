#include "base/log.h"

#include <spdlog/details/os.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

#include "base/json.h"
#include "base/line_writer.h"

namespace estafet {
namespace {

spdlog::level::level_enum spdlog_level(LogLevel level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err,
                               spdlog::level::off};
  return kLevels.at(static_cast<size_t>(level));
}

bool lines_are_json = false;

LineWriter& standard_error() {
  static LineWriter* const writer = [] {
    std::atexit([] { standard_error().flush(); });
    return new LineWriter(STDERR_FILENO);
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
