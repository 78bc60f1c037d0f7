#pragma once

#include <nlohmann/json_fwd.hpp>

namespace estafet {

// Keeps keys in order, as chat templates need. Looking up a key is linear, so parse_json limits an object's size.
using Json = nlohmann::ordered_json;

}  // namespace estafet
