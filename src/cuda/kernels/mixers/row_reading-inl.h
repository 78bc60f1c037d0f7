#pragma once

#include "backend/float8_code.h"
#include "cuda/kernels/mixers/common-inl.h"
#include "cuda/kernels/mixers/latent_arguments.h"

// Reads one token's vector out of the cache, four elements at a time, as bfloat16.
namespace estafet::cuda {

inline constexpr int kTileLineWords = kCellTokens;

// Of a plain row, or of a token's word in the first line of its tile. Tiles start on a multiple of a line.
ESTAFET_DEVICE Global<const uint32_t> vector_of(const CellGrid& grid, bool tiled, int entry, int row, int head) {
  const Global<std::byte> cell = cell_of(grid, grid.tables[entry], tiled ? row / kCellTokens : row, head);
  return cell.as<const uint32_t>() + (tiled ? row % kCellTokens : 0);
}

ESTAFET_DEVICE ElementQuad widen_plain_codes(uint32_t codes, uint32_t scale) {
  return {widen_float8_pair((codes & 0xffU) | (codes & 0xff00U) << 8U, scale),
          widen_float8_pair((codes >> 16U & 0xffU) | (codes >> 8U & 0xff0000U), scale)};
}

// `blocks` counts the vector's blocks of 16 elements.
template <RowEncoding kEncoding>
class KeyReader {
 public:
  ESTAFET_DEVICE KeyReader(Global<const uint32_t> vector, int blocks) : words_(vector) {
    if constexpr (kEncoding == RowEncoding::kPlainFloat8) scale_ = vector[4 * blocks];
    if constexpr (kEncoding == RowEncoding::kTileFloat8) scale_ = vector[4 * blocks * kTileLineWords];
  }

  ESTAFET_DEVICE ElementQuad operator[](int quad) const {
    if constexpr (kEncoding == RowEncoding::kPlain) {
      return words_.template as<const ElementQuad>()[quad];
    } else if constexpr (kEncoding == RowEncoding::kPlainFloat8) {
      return widen_plain_codes(words_[quad], scale_);
    } else if constexpr (kEncoding == RowEncoding::kTile) {
      return {words_[2 * quad * kTileLineWords], words_[(2 * quad + 1) * kTileLineWords]};
    } else {
      const uint32_t codes = words_[quad * kTileLineWords];
      return {widen_float8_pair(codes, scale_), widen_float8_pair(codes >> 8U, scale_)};
    }
  }

 private:
  Global<const uint32_t> words_;
  uint32_t scale_ = 0;
};

// In a tile of values, a word has one element of two tokens, or in 8 bits of four.
template <bool kFloat8>
class ValueReader {
 public:
  ESTAFET_DEVICE ValueReader(Global<const uint32_t> vector, int blocks) {
    // Tiles start on a multiple of a line, so the address tells the token's place in its tile.
    const auto token =
        static_cast<int>(reinterpret_cast<uintptr_t>(vector.address) / sizeof(uint32_t) % kTileLineWords);
    line_ = (vector + (token / kTokensPerWord * kTileLineWords - token)).template as<const Words>();
    shift_ = token % 2 * 16 + (kFloat8 ? token % 4 / 2 * 8 : 0);
    if constexpr (kFloat8) scale_ = vector[4 * blocks * kTileLineWords];
  }

  ESTAFET_DEVICE ElementQuad operator[](int quad) const {
    const Words words = line_[quad / 4 * (4 * kCellTokens / kTokensPerWord) + quad % 4];
    const auto join = [&](uint32_t first, uint32_t second) {
      const uint32_t pair = (first >> shift_ & 0xffffU) | second >> shift_ << 16U;
      return kFloat8 ? widen_float8_pair(pair, scale_) : pair;
    };
    return {join(words.each[0], words.each[1]), join(words.each[2], words.each[3])};
  }

 private:
  static constexpr int kTokensPerWord = kFloat8 ? 4 : 2;

  struct alignas(16) Words {
    uint32_t each[4];
  };

  Global<const Words> line_;
  unsigned shift_ = 0;
  uint32_t scale_ = 0;
};

}  // namespace estafet::cuda
