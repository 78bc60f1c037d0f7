#pragma once

#include <string_view>

#include "cache/part.h"

// No answer depends on a drafter's parts, so KV is taken from a source that lacks them, and they are then zero. They
// keep all their rows, in the pool of the model's own that do.
namespace estafet {

// The mark is in the encoding, so two drafters' parts are equal only if the drafters are.
inline constexpr std::string_view kDrafterMark = "/drafter-";

inline void mark_as_drafters(Part& part, std::string_view identity) {
  part.encoding.append(kDrafterMark).append(identity);
  part.retention = Retention::kAll;
  part.window = 0;
}

inline bool is_drafters(const Part& part) { return part.encoding.find(kDrafterMark) != std::string::npos; }

}  // namespace estafet
