#pragma once

#include <fmt/format.h>

#include <cstdint>

namespace estafet {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError, kOff };

void set_log_level(LogLevel level);

// From now on each line is an object with time, level, pid and message. Call it before a second thread starts.
void log_as_json();

// Writes one line to standard error. Control characters are escaped, so users' text cannot forge a line.
// If the reader stops, lines are dropped and counted.
void write_log(LogLevel level, fmt::string_view format, fmt::format_args args);

int64_t dropped_log_lines();

template <typename... Args>
void log_debug(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kDebug, format.get(), fmt::make_format_args(args...));
}

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kInfo, format.get(), fmt::make_format_args(args...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kWarning, format.get(), fmt::make_format_args(args...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::kError, format.get(), fmt::make_format_args(args...));
}

}  // namespace estafet
