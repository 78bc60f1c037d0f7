#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "messaging/event_publisher.h"

namespace estafet {

// Reads --kv-events-config, for rank 0. Empty if that leaves events off. Throws an Error that names the key at fault.
std::optional<messaging::PublisherOptions> read_event_config(const Flags& flags, std::vector<std::string>& notices);

// One for each data-parallel rank, whose number is added to the ports. Throws kUnavailable.
std::vector<std::unique_ptr<messaging::EventPublisher>> open_event_publishers(const messaging::PublisherOptions& first,
                                                                              int ranks);

// For one of several instances on a machine: adds `offset` to the ports that --kv-events-config binds.
void shift_event_ports(Flags& flags, int offset);

}  // namespace estafet
