#include "base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <string>

#include "base/json.h"

namespace estafet {
namespace {

spdlog::level::level_enum spdlog_level(LogLevel level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err,
                               spdlog::level::off};
  return kLevels.at(static_cast<size_t>(level));
}

bool lines_are_json = false;

spdlog::logger& logger() {
  static const auto instance = [] {
    auto made = spdlog::stderr_color_mt("estafet");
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

}  // namespace

void set_log_level(LogLevel level) { logger().set_level(spdlog_level(level)); }

void log_as_json() {
  lines_are_json = true;
  logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","pid":%P,"message":%v})",
                       spdlog::pattern_time_type::utc);
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  if (!logger().should_log(spdlog_level(level))) return;
  const std::string message = fmt::vformat(format, args);
  const std::string line = lines_are_json ? dump_json(Json(message)) : escape_controls(message);
  logger().log(spdlog_level(level), spdlog::string_view_t(line));
}

}  // namespace estafet
