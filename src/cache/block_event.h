#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace estafet {

// A change to what an engine has cached. A block is named by the low half of the PrefixHash at its end.
struct BlockEvent {
  enum class Kind : uint8_t { kStored, kRemoved, kCleared };
  enum class Medium : uint8_t { kPages, kHost };

  Kind kind = Kind::kStored;
  Medium medium = Medium::kPages;
  std::vector<uint64_t> blocks;
  int block_size = 0;
  // Of blocks that are stored in pages, which follow one another.
  std::optional<uint64_t> parent;
  std::vector<TokenId> tokens;
  std::string adapter_name;  // empty for the base model
  int64_t adapter_number = 0;

  bool operator==(const BlockEvent&) const = default;
};

// Called with the engine locked: it must be quick.
using BlockEventSink = std::function<void(std::vector<BlockEvent>)>;

}  // namespace estafet
