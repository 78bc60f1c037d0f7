#pragma once

#include <filesystem>
#include <string>

namespace estafet::hub {

// What huggingface_hub's variables say.
struct Environment {
  std::filesystem::path cache;  // empty if not even a home folder is known
  std::string endpoint;         // without a trailing slash
  std::string token;
  bool offline = false;
  bool show_progress = true;
  double metadata_timeout = 0;  // seconds for a whole HEAD request
  double stall_timeout = 0;     // seconds without a byte of a download
};

Environment read_environment();

}  // namespace estafet::hub
