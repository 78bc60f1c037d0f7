#pragma once

#include <functional>
#include <optional>

#include "base/step_costs.h"
#include "http/server.h"

// An instance's capacity goes to a router in a header beside its model card. Unlike the card, it changes all the time.
namespace estafet::http {

Handler with_capacity_header(Handler handler, std::function<Capacity()> capacity);

// Empty if the header is missing or malformed.
std::optional<Capacity> read_capacity_header(const Headers& headers);

}  // namespace estafet::http
