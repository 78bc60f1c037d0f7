#include "cli/flags/environment.h"

#include <cstdlib>
#include <map>

#include "base/endpoint.h"
#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "cli/flags/text_parsing.h"

namespace estafet {

std::optional<std::string> environment_text(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool environment_switch(const char* name, bool if_unset) {
  const std::string text = environment_text(name).value_or(if_unset ? "1" : "0");
  const auto value = parse_boolean(text);
  if (!value) fail(ErrorKind::kInvalid, "{} must be 0 or 1, not '{}'", name, text);
  return *value;
}

std::optional<int> environment_port(const char* name) {
  const auto text = environment_text(name);
  if (!text) return std::nullopt;
  const std::optional<int> port = parse_port(*text, 0);
  if (!port) fail(ErrorKind::kInvalid, "{} must be a port from 0 to 65535, not '{}'", name, *text);
  return port;
}

std::optional<double> environment_positive(const char* name) {
  const auto text = environment_text(name);
  if (!text) return std::nullopt;
  const double value = parse_number(*text).value_or(-1);
  if (value < 0) fail(ErrorKind::kInvalid, "{} must be a positive number, not '{}'", name, *text);
  if (value == 0) return std::nullopt;
  return value;
}

void apply_logging_level() {
  const std::map<std::string, LogLevel> levels{{"debug", LogLevel::kDebug},     {"info", LogLevel::kInfo},
                                               {"warning", LogLevel::kWarning}, {"warn", LogLevel::kWarning},
                                               {"error", LogLevel::kError},     {"critical", LogLevel::kError}};
  const std::string name = environment_text("VLLM_LOGGING_LEVEL").value_or("info");
  const auto level = levels.find(to_lower_case(name));
  if (level == levels.end()) {
    fail(ErrorKind::kInvalid, "VLLM_LOGGING_LEVEL must be DEBUG, INFO, WARNING, ERROR or CRITICAL, not '{}'", name);
  }
  set_log_level(level->second);
}

}  // namespace estafet
