#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/block_event.h"

// vLLM's KV events. A message ends with two frames: a batch's number, and the batch in msgpack.
namespace estafet::messaging {

inline constexpr int64_t kEndOfReplay = -1;

std::string encode_batch_number(int64_t number);
std::optional<int64_t> decode_batch_number(std::string_view frame);

std::string encode_events(std::span<const BlockEvent> events, double unix_time, int rank);
// Leaves out tokens and parents. Throws kInvalid.
std::vector<BlockEvent> decode_events(std::string_view bytes);

}  // namespace estafet::messaging
