#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/kernels/group_format.h"

namespace estafet::cpu {

// The smallest format that holds the codes of all of `sources` as they are, judging their scales by the first rows.
// There is none for plain matrices, or for kinds of codes that do not mix.
std::optional<GroupFormat> exact_format(std::span<const TensorSource> sources);

// One thread's buffers for moving the codes of quantised sources into groups.
class CodePacker {
 public:
  explicit CodePacker(const GroupFormat& format) : format_(format) {}

  // Writes `count` rows of `source` as the columns of `pair` from `first_column` on. False if a scale or an offset
  // does not fit the format's type.
  bool pack(const TensorSource& source, int64_t first_row, int count, std::byte* pair, int first_column);

 private:
  void write_codes(const uint8_t* codes, std::byte* word) const;

  GroupFormat format_;
  std::vector<uint8_t> codes_;
  std::vector<float> scales_;
  std::vector<float> offsets_;
};

// The values of one column of a quantised pair.
void decode_column(const std::byte* pair, const GroupFormat& format, int column, std::span<float> values);

}  // namespace estafet::cpu
