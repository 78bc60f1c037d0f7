#pragma once

#include <string>
#include <vector>

#include "checkpoint/hub/environment.h"

// The names of a repository's files, with their folders.
namespace estafet::hub {

// None if the hub does not tell. Asking for a file then gives the reason.
std::vector<std::string> list_files(const Environment& environment, const std::string& repository,
                                    const std::string& revision);

std::vector<std::string> list_cached_files(const Environment& environment, const std::string& repository,
                                           const std::string& revision);

}  // namespace estafet::hub
