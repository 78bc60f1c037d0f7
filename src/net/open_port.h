#pragma once

#include <string_view>

#include "base/log.h"

namespace estafet::net {

// For each port that does not check who connects. The warnings share one form, so that a log can be searched for them.
inline void warn_of_open_port(std::string_view purpose, std::string_view place, std::string_view harm,
                              std::string_view remedy = "keep it on a private network") {
  log_warning("The port for {} on {} trusts the network: whoever reaches it can {}; {}", purpose, place, harm, remedy);
}

}  // namespace estafet::net
