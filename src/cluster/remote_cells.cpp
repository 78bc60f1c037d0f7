#include "cluster/remote_cells.h"

#include <algorithm>
#include <utility>

namespace estafet {

RemoteCells::RemoteCells(RankGroup& group, Range ranks, const PageGeometry& geometry) : group_(group), ranks_(ranks) {
  std::vector<PartShare> shares = group.loaded(ranks.begin).shares;
  for (PartShare& share : shares) share.heads = {0, share.part.heads};
  whole_ = make_layout(shares, geometry);
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    const std::vector<Placement> own = make_layout(group.loaded(rank).shares, geometry).placements;
    std::vector<Holding> holdings(whole_.placements.size());
    for (int index = 0; index < count_of(own); ++index) {
      const auto part =
          std::ranges::find(whole_.placements, own[index].part, &Placement::part) - whole_.placements.begin();
      const auto holds_same = [&](const auto& earlier) { return earlier[part].heads == own[index].heads; };
      holdings.at(part) = {index, own[index].heads, std::ranges::none_of(holdings_, holds_same)};
    }
    holdings_.push_back(std::move(holdings));
  }
}

void RemoteCells::read_parcel(const CellSelection& cells, std::span<std::byte> parcel) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::vector<Piece>> pieces;
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    Portion portion = portion_of(rank, cells, /*with_copies=*/false);
    send(rank, {.cells = std::move(portion.cells)});
    pieces.push_back(std::move(portion.pieces));
  }
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    const std::string bytes = std::get<control::Cells>(group_.await(ranks_.begin + rank)).bytes;
    for (size_t start = 0; const Piece& piece : pieces[rank]) {
      start += bytes.copy(reinterpret_cast<char*>(parcel.data() + piece.offset), piece.bytes, start);
    }
  }
}

void RemoteCells::write_parcel(const CellSelection& cells, std::span<const std::byte> parcel) {
  const std::scoped_lock lock(mutex_);
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    Portion portion = portion_of(rank, cells, /*with_copies=*/true);
    std::string bytes;
    for (const Piece& piece : portion.pieces) {
      bytes.append(reinterpret_cast<const char*>(parcel.data() + piece.offset), piece.bytes);
    }
    send(rank, {std::move(portion.cells), std::move(bytes)});
  }
  for (int rank = ranks_.begin; rank < ranks_.end; ++rank) group_.await(rank);
}

std::vector<Range> RemoteCells::heads_of(int rank) const {
  std::vector<Range> heads(holdings_[rank].size());
  std::ranges::transform(holdings_[rank], heads.begin(), &Holding::heads);
  return heads;
}

// A parcel holds each slice head by head, so a rank's heads of it are one piece.
RemoteCells::Portion RemoteCells::portion_of(int rank, const CellSelection& cells, bool with_copies) const {
  Portion portion{.cells = {.tables = cells.tables}};
  int64_t offset = 0;
  for (const Slice& slice : cells.slices) {
    const Placement& whole = whole_.placements.at(slice.placement);
    const int64_t head_bytes = whole.part.cell_bytes * std::max(slice.rows.size(), 0);
    const Holding& holding = holdings_[rank][slice.placement];
    const Range wanted = slice.heads_in(whole);
    const Range heads{std::max(wanted.begin, holding.heads.begin), std::min(wanted.end, holding.heads.end)};
    if (!heads.empty() && (with_copies || holding.first)) {
      portion.cells.slices.push_back({holding.placement, slice.rows, heads});
      portion.pieces.push_back({offset + (heads.begin - wanted.begin) * head_bytes, heads.size() * head_bytes});
    }
    offset += wanted.size() * head_bytes;
  }
  return portion;
}

void RemoteCells::send(int rank, control::CellRequest request) {
  group_.send({ranks_.begin + rank, ranks_.begin + rank + 1}, std::move(request));
}

}  // namespace estafet
