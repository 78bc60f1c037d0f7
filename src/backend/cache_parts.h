#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "backend/attention.h"
#include "backend/hidden_ops.h"
#include "backend/latent_ops.h"
#include "base/dtype.h"
#include "cache/part.h"

// The parts of attention's caches. They are the same on every device, so that any two exchange KV and share stored
// caches. docs/kernels.md has the encodings.
namespace estafet {

struct CacheFormat {
  DType dtype = DType::kBFloat16;
  bool float8 = false;
};

inline constexpr std::string_view kKeyPart = "key";
inline constexpr std::string_view kValuePart = "value";
inline constexpr std::string_view kIndexPart = "index_key";

// Of 16 tokens of one head.
int64_t tile_cell_bytes(int head_size, CacheFormat format);
// Index keys are cells like keys, but never 8-bit, as a small error in one would pick another block.
std::vector<Part> attention_parts(const Attention& attention, CacheFormat format);

// A cell is one plain row, padded with zeros to a multiple of 16 elements. In 8 bits, the word with its scale follows.
Part row_part(const LatentPart& part, CacheFormat format);

// A cell has strips of so many columns. A strip has maxima, totals and sums for each row that is under way.
inline constexpr int kPooledColumns = 64;
Part state_part(const Pooling& pooling);

// A cell is a plain row of `dtype`.
Part hidden_part(const HiddenPart& part, DType dtype);

bool is_float8(const Part& part);

}  // namespace estafet
