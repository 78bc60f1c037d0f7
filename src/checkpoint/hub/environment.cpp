#include "checkpoint/hub/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"

namespace estafet::hub {
namespace {

// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

bool is_on(const char* name) {
  const std::string value = to_lower_case(variable({name}));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

double timeout_variable(const char* name) {
  constexpr double kDefaultSeconds = 10;
  constexpr double kMaxSeconds = 24 * 3600;  // keeps clear of libcurl's limits
  const std::string text = variable({name});
  if (text.empty()) return kDefaultSeconds;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds > 0)) {
    fail(ErrorKind::kInvalid, "{} is \"{}\", but it must be a positive number of seconds", name, text);
  }
  return std::min(seconds, kMaxSeconds);
}

std::filesystem::path home_folder() {
  if (std::string home = variable({"HOME"}); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user == nullptr ? "" : user->pw_dir;
}

// The path in one of the variables, else `parent`/`child`.
std::filesystem::path path_variable(std::initializer_list<const char*> names, const std::filesystem::path& parent,
                                    const char* child) {
  std::string value = variable(names);
  if (value.empty()) return parent.empty() ? parent : parent / child;
  if (value == "~" || value.starts_with("~/")) return home_folder().string() + value.substr(1);
  return value;
}

std::string read_token(const std::filesystem::path& file) {
  if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty() && access(file.c_str(), R_OK) == 0) token = read_text_file(file);
  // No token has these, and a line break would start another header.
  std::erase_if(token, [](unsigned char byte) { return byte <= ' '; });
  return token;
}

std::string read_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"});
  if (endpoint.empty()) return "https://huggingface.co";
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    fail(ErrorKind::kInvalid, "HF_ENDPOINT must start with https:// or http://");
  }
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

}  // namespace

Environment read_environment() {
  const auto caches = path_variable({"XDG_CACHE_HOME"}, home_folder(), ".cache");
  const auto home = path_variable({"HF_HOME"}, caches, "huggingface");
  return {.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub"),
          .endpoint = read_endpoint(),
          .token = read_token(path_variable({"HF_TOKEN_PATH"}, home, "token")),
          .offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
          .show_progress = !is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
          .metadata_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT"),
          .stall_timeout = timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace estafet::hub
