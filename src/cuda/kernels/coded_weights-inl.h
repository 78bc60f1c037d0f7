#pragma once

#include "cuda/kernels/codes-inl.h"
#include "cuda/kernels/product-inl.h"

namespace estafet::cuda {

// A product's quantised weights. Codes and factors arrive in the stages, and the block widens each stage into one of
// two buffers, which look like a stage of PlainWeights. So the sums are those of the bfloat16 matrix, and one kernel
// serves every format.
template <int kTileIndex>
class CodedWeights {
  static constexpr ProductTile kTile = kProductTiles[kTileIndex];
  static constexpr int kDepth = kTile.depth;
  static constexpr int kPitch = kTile.pitch();
  static constexpr int kBufferBytes = kTile.weights * kPitch;

 public:
  static constexpr bool kCoded = true;
  static constexpr int kStages = kTile.coded_stages;
  static constexpr int kStageBytes = kTile.coded_stage_bytes();
  static constexpr int kOwnBytes = 2 * kBufferBytes;

  ESTAFET_DEVICE CodedWeights(const ProductWork& work, int rows) : coding_(work.projection.coding) {
    const Matrix& codes = work.projection.weights;
    // `byte` is the copy's place among the stage's bytes of all strips.
    const auto share = [&](Global<const std::byte> strips, int strip_bytes, int stage_bytes, int byte) {
      const int64_t strip = work.first_weight / kMmaRows + byte / stage_bytes;
      return StripCopy{strips + strip * strip_bytes + byte % stage_bytes,
                       strip * kMmaRows < rows ? strip_bytes - byte % stage_bytes : 0};
    };
    ESTAFET_UNROLL
    for (int turn = 0; turn < kCodeTurns; ++turn) {
      codes_[turn] = share(codes.data, codes.stride * coding_.piece_bytes(), kDepth * coding_.piece_bytes(),
                           turn * kTurnBytes + own_byte());
    }
    const bool copies_units = coding_.units.record_bytes > 0 && own_byte() >= kFirstUnitByte;
    own_plane_ = copies_units ? coding_.units : coding_.factors;
    const int byte = copies_units ? own_byte() - kFirstUnitByte : own_byte();
    factors_ = share(own_plane_.records, own_plane_.strip_bytes(codes.stride), own_plane_.strip_bytes(kDepth), byte);
    copies_factors_ = byte < kStrips * own_plane_.strip_bytes(kDepth);
  }

  ESTAFET_DEVICE void copy(int step, std::byte* stage) const {
    ESTAFET_UNROLL
    for (int turn = 0; turn < kCodeTurns; ++turn) {
      if (turn * kTurnBytes + own_byte() >= kPieces * coding_.piece_bytes()) continue;
      codes_[turn].start(step * kDepth * coding_.piece_bytes(), stage + turn * kTurnBytes + own_byte());
    }
    if (copies_factors_) factors_.start(own_plane_.place_of(0, step * kDepth), stage + kCodeBytes + own_byte());
  }

  ESTAFET_DEVICE void widen(int step, const std::byte* stage) const {
    if (thread_index() < kFirstWidener) return;
    const auto record = [&](const FactorPlane& plane, int turn) {
      const Place place = place_of(turn);
      return stage + kCodeBytes + place.strip * plane.strip_bytes(kDepth) + plane.place_of(place.row, place.term);
    };
    Factors factors[kWideningTurns];
    read_factors(
        coding_, [&](int turn) { return record(coding_.factors, turn); },
        [&](int turn) { return record(coding_.units, turn) + kFirstUnitByte; }, factors);
    with_code_type(coding_, [&]<CodeType kCodes>() {
      // All loads come first, since the compiler cannot move one past the stores below.
      PieceCodes<kCodes> codes[kWideningTurns];
      ESTAFET_UNROLL
      for (int turn = 0; turn < kWideningTurns; ++turn) {
        codes[turn] = reinterpret_cast<const PieceCodes<kCodes>*>(stage)[place_of(turn).piece];
      }
      ESTAFET_UNROLL
      for (int turn = 0; turn < kWideningTurns; ++turn) {
        const Place place = place_of(turn);
        if (!place.is_own) continue;
        PieceValues values;
        widen_piece<kCodes>(coding_, codes[turn], factors[turn], values);
        auto* halves = reinterpret_cast<HalfPiece*>(buffer_of(step) + (place.strip * kMmaRows + place.row) * kPitch +
                                                    2 * place.term);
        halves[0] = rounded_half(values, 0);
        halves[1] = rounded_half(values, 1);
      }
    });
  }

  static ESTAFET_DEVICE const std::byte* rows(int step, const std::byte* /*stage*/) { return buffer_of(step); }

 private:
  static constexpr int kStrips = kTile.weights / kMmaRows;
  static constexpr int kPieces = kStrips * kDepth;
  static constexpr int kCodeBytes = kPieces * kMmaDepth;
  static constexpr int kTurnBytes = kProductThreads * kCopyBytes;
  static constexpr int kCodeTurns = kCodeBytes / kTurnBytes;
  static_assert(kCodeBytes % (2 * kTurnBytes) == 0 && kStageBytes - kCodeBytes == kTurnBytes);
  // Where there are units, they have the second half of the factors' room.
  static constexpr int kFirstUnitByte = kTurnBytes / 2;
  // Where some warps do not multiply, they alone widen, so that the chain of instructions never waits for that.
  static constexpr int kFirstWidener = kTile.weight_warps * kTile.token_warps * kWarpSize % kProductThreads;
  static constexpr int kWideners = kProductThreads - kFirstWidener;
  static constexpr int kWideningTurns = ceil_div(kPieces, kWideners);

  // Of a piece that this thread widens, within its stage.
  struct Place {
    bool is_own;
    int piece;
    int strip;
    int row;
    int term;
  };

  // One of this thread's copies for each stage. Whatever lies past its strip's end becomes zeros.
  struct StripCopy {
    Global<const std::byte> source;
    int bytes_left = 0;

    ESTAFET_DEVICE void start(int offset, std::byte* destination) const {
      copy_async(destination, source + offset, offset < bytes_left ? int{kCopyBytes} : 0);
    }
  };

  static ESTAFET_DEVICE std::byte* buffer_of(int step) { return shared_memory() + (step & 1) * kBufferBytes; }
  static ESTAFET_DEVICE int own_byte() { return thread_index() * kCopyBytes; }

  // In a last turn that is not full, the spare threads name the last piece.
  static ESTAFET_DEVICE Place place_of(int turn) {
    const unsigned own = turn * kWideners + thread_index() - kFirstWidener;
    const bool is_own = (turn + 1) * kWideners <= kPieces || own < kPieces;
    const unsigned piece = is_own ? own : kPieces - 1;
    return {is_own, static_cast<int>(piece), static_cast<int>(piece / kDepth), static_cast<int>(piece % kMmaRows),
            static_cast<int>(piece % kDepth / kMmaRows * kMmaDepth)};
  }

  Coding coding_;
  FactorPlane own_plane_;  // the one that this thread copies from
  StripCopy codes_[kCodeTurns];
  StripCopy factors_;
  bool copies_factors_;
};

}  // namespace estafet::cuda
