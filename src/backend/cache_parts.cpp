#include "backend/cache_parts.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr int kCellSide = 16;
constexpr std::string_view kFloat8Encoding = "fp8_e4m3";

int64_t cached_vector_bytes(int size, CacheFormat format) {
  const int64_t elements = round_up(size, kCellSide);
  return format.float8 ? elements + int64_t{sizeof(uint32_t)} : elements * static_cast<int64_t>(size_of(format.dtype));
}

std::string_view element_encoding(CacheFormat format) {
  return format.float8 ? kFloat8Encoding : name_of(format.dtype);
}

}  // namespace

int64_t tile_cell_bytes(int head_size, CacheFormat format) {
  return kCellSide * cached_vector_bytes(head_size, format);
}

std::vector<Part> attention_parts(const Attention& attention, CacheFormat format) {
  ESTAFET_CHECK(attention.head_size > 0 && attention.head_size % 2 == 0 && attention.index.head_size % 2 == 0);
  ESTAFET_CHECK(attention.kv_heads > 0 && attention.heads > 0 && attention.heads % attention.kv_heads == 0);
  const auto part = [&](std::string_view name, int heads, int size, CacheFormat own) {
    return Part{.layer = attention.layer,
                .name = std::string(name),
                .heads = heads,
                .tokens_per_row = kCellSide,
                .tiled = true,
                .cell_bytes = tile_cell_bytes(size, own),
                .encoding = fmt::format("{}/{}-tile-16x{}", element_encoding(own), name, size),
                .retention = attention.window > 0 ? Retention::kWindow : Retention::kAll,
                .window = std::max(attention.window - 1, 0)};
  };
  std::vector<Part> parts{part(kKeyPart, attention.kv_heads, attention.head_size, format),
                          part(kValuePart, attention.kv_heads, attention.head_size, format)};
  if (attention.index.head_size > 0) parts.push_back(part(kIndexPart, 1, attention.index.head_size, {format.dtype}));
  return parts;
}

Part row_part(const LatentPart& part, CacheFormat format) {
  ESTAFET_CHECK(part.size > 0 && (part.window == 0 || part.tokens_per_row == 1));
  return {.layer = part.layer,
          .name = std::string(part.name),
          .tokens_per_row = part.tokens_per_row,
          .cell_bytes = cached_vector_bytes(part.size, format),
          .encoding = fmt::format("{}/row-{}", element_encoding(format), part.size),
          .retention = part.window > 0 ? Retention::kWindow : Retention::kAll,
          .window = std::max(part.window - 1, 0)};
}

Part state_part(const Pooling& pooling) {
  return {.layer = pooling.part.layer,
          .name = std::string(pooling.part.name) + "-pool",
          .cell_bytes = int64_t{3 * sizeof(float)} * pooling.spans() * round_up(pooling.part.size, kPooledColumns),
          .encoding = fmt::format("float32/pools-{}x{}-strips-{}", pooling.spans(), pooling.part.size, kPooledColumns),
          .retention = Retention::kState};
}

Part hidden_part(const HiddenPart& part, DType dtype) {
  return {.layer = part.layer,
          .name = std::string(kHiddenPart),
          .cell_bytes = part.size * static_cast<int64_t>(size_of(dtype)),
          .encoding = fmt::format("{}/hidden-{}", name_of(dtype), part.size)};
}

bool is_float8(const Part& part) { return part.encoding.starts_with(kFloat8Encoding); }

}  // namespace estafet
