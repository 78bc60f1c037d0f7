#pragma once

#include <algorithm>
#include <span>

#include "backend/tensor.h"
#include "cache/part.h"

namespace estafet {

// Every device takes heads of up to so many elements.
inline constexpr int kLargestSegmentHead = 128;

// Attention in both directions, without a cache. A segment is one text, or one picture.
struct SegmentAttention {
  int heads = 0;      // each has keys and values of its own
  int head_size = 0;  // even
  float scale = 1;    // of the scores, usually 1 / sqrt(head_size)
  int reach = 0;      // a token sees so many tokens on each side of itself; 0 is no limit

  // By the token at `position` of a segment of `length`.
  Range seen_from(int position, int length) const {
    if (reach == 0) return {0, length};
    return {position - std::min(reach, position), position + 1 + std::min(reach, length - position - 1)};
  }
};

// For inputs that are packed one after another, without padding. A segment's results do not depend on the others.
// These take any number of rows in any step, whatever its batch, and read their lists before they return.
class EncoderOps {
 public:
  virtual ~EncoderOps() = default;

  // Each segment is some rows of all four tensors. The output may be of Capabilities::product_input.
  virtual void attend(const SegmentAttention& attention, std::span<const Range> segments, Tensor queries, Tensor keys,
                      Tensor values, Tensor output) = 0;
  // Turns elements i and i + n of each head in place. Each row of `turns` has its token's n cosines, then n sines.
  virtual void rotate(int head_size, Tensor turns, Tensor heads) = 0;
  // Adds to each row of `hidden` the row of `table` that its index names. The table is as wide.
  virtual void add_rows(const Values& table, std::span<const int> indices, Tensor hidden) = 0;
  // Each row of the output is the mean of one segment, which is not empty. That of one row is a copy.
  virtual void average(std::span<const Range> segments, Tensor input, Tensor output) = 0;
};

}  // namespace estafet
