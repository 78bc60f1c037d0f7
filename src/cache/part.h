#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace estafet {

// Which of a part's rows are live after some number of tokens.
enum class Retention : uint8_t {
  kAll,     // every row
  kWindow,  // the rows that the next token can see
  kState,   // row 0 alone, valid at exactly that number of tokens
};

// One kind of cached value in one layer, described without regard to sharding or paging.
// A cell (part, row, head) is contiguous and opaque.
struct Part {
  int layer = 0;  // in the whole model, not in a pipeline stage
  std::string name;
  int heads = 1;  // over all ranks
  int tokens_per_row = 1;
  // A tile is zeroed at its first token and filled token by token, so a partial one is live. Any other row is
  // compressed: it exists once its last token does.
  bool tiled = false;
  int64_t cell_bytes = 0;
  std::string encoding;
  Retention retention = Retention::kAll;
  int window = 0;  // kWindow: how many earlier tokens the next one sees

  bool operator==(const Part&) const = default;
};

struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool operator==(const Range&) const = default;
};

// A part, and the heads of it that one rank holds: none, if its layer belongs to another stage of a pipeline.
struct PartShare {
  Part part;
  Range heads;
};

std::vector<PartShare> whole_shares(std::span<const Part> parts);

// The rows that a cache of `tokens.begin` tokens must be given to become one of `tokens.end`.
Range missing_rows(const Part& part, Range tokens);

// Whether a cache of `total` tokens still has all that a cache of its first `tokens` tokens needs.
bool has_prefix(const Part& part, int total, int tokens);

// While a cache grows towards `total` tokens and has `computed`, the rows below this one hold their final value.
int settled_rows(const Part& part, int computed, int total);

// No answer depends on a drafter's parts, so KV is taken from a source that lacks them, and they are then zero. They
// keep all their rows, in the same pool as the model's parts that do.
// The mark is in the encoding, so two drafters' parts are equal only if the drafters are.
inline constexpr std::string_view kDrafterMark = "/drafter-";

inline void mark_as_drafters(Part& part, std::string_view identity) {
  part.encoding.append(kDrafterMark).append(identity);
  part.retention = Retention::kAll;
  part.window = 0;
}

inline bool is_drafters(const Part& part) { return part.encoding.find(kDrafterMark) != std::string::npos; }

}  // namespace estafet
