#pragma once

#include "cuda/kernels/mixers/row_reading-inl.h"

namespace estafet::cuda {

// Brings the rows of one step of attention into shared memory, as plain bfloat16 whatever their encoding. An empty
// place becomes zeros, since a weight of 0 must meet a finite value.
template <int kTileIndex>
class RowStages {
  static constexpr RowAttentionTile kTile = kRowAttentionTiles[kTileIndex];

 public:
  ESTAFET_DEVICE explicit RowStages(const RowAttentionArguments& arguments)
      : arguments_(arguments), blocks_(ceil_div(arguments.key_size, int{kMmaDepth})) {}

  // A ring of the places of two spans, as vector_of() gives them. An empty place is null.
  static ESTAFET_DEVICE Global<const uint32_t>& address_of(unsigned place) {
    return reinterpret_cast<Global<const uint32_t>*>(shared_memory())[place % RowAttentionTile::kAddresses];
  }

  ESTAFET_DEVICE int blocks() const { return blocks_; }
  ESTAFET_DEVICE int pitch() const {
    constexpr RowAttentionTile kOwn = kTile;
    return kOwn.pitch(blocks_);
  }
  // Within a row.
  ESTAFET_DEVICE int first_value_byte() const { return kEncoding == RowEncoding::kTile ? blocks_ * kBlockBytes : 0; }

  // Starts the copies for a step, which arrive while the step before it runs.
  ESTAFET_DEVICE void start(int step) const {
    if constexpr (kEncoding == RowEncoding::kPlain) copy_rows(step, rows_of(step), pitch(), blocks_ * kBlockBytes);
    if constexpr (kEncoding == RowEncoding::kPlainFloat8) copy_rows(step, codes_of(step), code_pitch(), code_pitch());
    commit_copies();
  }

  // After the wait for the copies and a barrier. The whole block calls it.
  ESTAFET_DEVICE const std::byte* finish(int step) const {
    if constexpr (kEncoding == RowEncoding::kPlainFloat8) widen(step);
    if constexpr (kEncoding == RowEncoding::kTile) {
      if (arguments_.encoding == RowEncoding::kTile) {
        gather<RowEncoding::kTile>(step);
      } else {
        gather<RowEncoding::kTileFloat8>(step);
      }
    }
    if constexpr (kEncoding != RowEncoding::kPlain) sync_block();
    return rows_of(step);
  }

 private:
  static constexpr RowEncoding kEncoding = kTile.encoding;
  static constexpr int kWarps = kTile.threads() / kWarpSize;
  static constexpr int kHeaderBytes = kTile.header_bytes();
  static constexpr int kRowLanes = 8;  // whose copies make a cache line
  static constexpr int kBlockBytes = 2 * kMmaDepth;
  static_assert(kTile.shared_bytes(kTile.most_key_size() / kMmaDepth) <= kMostSharedBytes);

  ESTAFET_DEVICE int code_pitch() const { return RowAttentionTile::code_pitch(blocks_); }

  ESTAFET_DEVICE std::byte* rows_of(int step) const {
    return shared_memory() + kHeaderBytes + (kEncoding == RowEncoding::kPlain ? step % 2 * kStepKeys * pitch() : 0);
  }

  ESTAFET_DEVICE std::byte* codes_of(int step) const {
    return shared_memory() + kHeaderBytes + kStepKeys * (pitch() + step % 2 * code_pitch());
  }

  static ESTAFET_DEVICE int misalignment(Global<const uint32_t> row) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(row.address) % kCopyBytes);
  }

  ESTAFET_DEVICE void copy_rows(int step, std::byte* stage, int row_pitch, int bytes) const {
    for (int own = thread_index() / kRowLanes; own < kStepKeys; own += kWarps * kWarpSize / kRowLanes) {
      const Global<const uint32_t> row = address_of(step * kStepKeys + own);
      const Global<const std::byte> source =
          row ? row.as<const std::byte>() + -misalignment(row) : arguments_.lists[0].cells.base.as<const std::byte>();
      for (int byte = thread_index() % kRowLanes * kCopyBytes; byte < bytes; byte += kRowLanes * kCopyBytes) {
        copy_async(stage + own * row_pitch + byte, source + byte, row ? kCopyBytes : 0);
      }
    }
  }

  ESTAFET_DEVICE void widen(int step) const {
    for (int own = warp_index(); own < kStepKeys; own += kWarps) {
      const int skipped = misalignment(address_of(step * kStepKeys + own));
      const auto* codes = reinterpret_cast<const uint32_t*>(codes_of(step) + own * code_pitch() + skipped);
      auto* quads = reinterpret_cast<ElementQuad*>(rows_of(step) + own * pitch());
      const uint32_t scale = codes[4 * blocks_];
      for (int quad = lane_index(); quad < 4 * blocks_; quad += kWarpSize) {
        quads[quad] = widen_plain_codes(codes[quad], scale);
      }
    }
  }

  // A lane for each token, so that neighbours in a tile are read together.
  template <RowEncoding kForm>
  ESTAFET_DEVICE void gather(int step) const {
    const Global<const uint32_t> key = address_of(step * kStepKeys + lane_index());
    auto* quads = reinterpret_cast<ElementQuad*>(rows_of(step) + lane_index() * pitch());
    if (!key) {
      for (int quad = warp_index(); quad < 8 * blocks_; quad += kWarps) quads[quad] = {};
      return;
    }
    const KeyReader<kForm> keys(key, blocks_);
    const ValueReader<kForm == RowEncoding::kTileFloat8> values(key + arguments_.value_offset / 4, blocks_);
    for (int block = warp_index(); block < blocks_; block += kWarps) {
      ElementQuad read[2][4];
      ESTAFET_UNROLL
      for (int i = 0; i < 4; ++i) {
        read[0][i] = keys[4 * block + i];
        read[1][i] = values[4 * block + i];
      }
      ESTAFET_UNROLL
      for (int i = 0; i < 8; ++i) quads[4 * (i / 4 * blocks_ + block) + i % 4] = read[i / 4][i % 4];
    }
  }

  const RowAttentionArguments& arguments_;
  int blocks_;
};

}  // namespace estafet::cuda
