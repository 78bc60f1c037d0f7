#pragma once

#include <sys/types.h>

#include <optional>

#include "http/message.h"

namespace estafet::http {

// The user of this machine who has sent `request`. Empty unless its connection is from here and still open. It reads
// the system's whole table of connections, so it is for rare requests.
std::optional<uid_t> find_local_user(const Request& request);

}  // namespace estafet::http
