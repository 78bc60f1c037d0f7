#include "messaging/event_wire.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"

namespace estafet::messaging {
namespace {

// By BlockEvent::Kind and BlockEvent::Medium. vLLM calls its pages GPU on every device.
constexpr std::array kEventTypes{"BlockStored", "BlockRemoved", "AllBlocksCleared"};
constexpr std::array kEventMedia{"GPU", "CPU"};

Json event_to_json(const BlockEvent& event) {
  const char* type = kEventTypes[static_cast<size_t>(event.kind)];
  const char* medium = kEventMedia[static_cast<size_t>(event.medium)];
  if (event.kind == BlockEvent::Kind::kCleared) return {{"type", type}};
  if (event.kind == BlockEvent::Kind::kRemoved) {
    return {{"type", type}, {"block_hashes", event.blocks}, {"medium", medium}};
  }
  return {{"type", type},
          {"block_hashes", event.blocks},
          {"parent_block_hash", event.parent ? Json(*event.parent) : Json()},
          {"token_ids", event.tokens},
          {"block_size", event.block_size},
          {"lora_id", event.adapter_name.empty() ? Json() : Json(event.adapter_number)},
          {"medium", medium},
          {"lora_name", event.adapter_name.empty() ? Json() : Json(event.adapter_name)}};
}

template <typename Enum>
Enum enum_named(const auto& names, const Json& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) fail(ErrorKind::kInvalid, "a KV event has an unknown type or medium");
  return static_cast<Enum>(found - names.begin());
}

BlockEvent event_from_json(const Json& object) {
  BlockEvent event{.kind = enum_named<BlockEvent::Kind>(kEventTypes, object.at("type"))};
  if (event.kind == BlockEvent::Kind::kCleared) return event;
  event.medium = enum_named<BlockEvent::Medium>(kEventMedia, object.at("medium"));
  object.at("block_hashes").get_to(event.blocks);
  return event;
}

}  // namespace

std::string encode_batch_number(int64_t number) {
  std::string frame(sizeof number, '\0');
  auto bits = static_cast<uint64_t>(number);
  for (auto byte = frame.rbegin(); byte != frame.rend(); ++byte, bits >>= 8U) *byte = static_cast<char>(bits);
  return frame;
}

std::optional<int64_t> decode_batch_number(std::string_view frame) {
  if (frame.size() != sizeof(int64_t)) return std::nullopt;
  uint64_t bits = 0;
  for (const char byte : frame) bits = bits << 8U | static_cast<uint8_t>(byte);
  return static_cast<int64_t>(bits);
}

std::string encode_events(std::span<const BlockEvent> events, double unix_time, int rank) {
  Json list = Json::array();
  for (const BlockEvent& event : events) list.push_back(event_to_json(event));
  std::string bytes;
  Json::to_msgpack(Json::array({unix_time, std::move(list), rank}), bytes);
  return bytes;
}

std::vector<BlockEvent> decode_events(std::string_view bytes) {
  const Json batch = parse_msgpack(bytes, "a batch of KV events");
  try {
    std::vector<BlockEvent> events(batch.at(1).size());
    std::ranges::transform(batch.at(1), events.begin(), event_from_json);
    return events;
  } catch (const Json::exception& error) {
    fail(ErrorKind::kInvalid, "a batch of KV events has the wrong form: {}", error.what());
  }
}

}  // namespace estafet::messaging
