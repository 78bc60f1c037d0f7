#include "backend/cpu/latent/segments.h"

#include <limits>
#include <numbers>

#include "backend/cpu/host_values.h"

namespace estafet::cpu::latent {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;

}  // namespace

float* Call::head_in(Tensor tensor, const Group& group, int query) const {
  const int row = group.run->row + (group.queries.begin + query) / attention.heads;
  return tensor.row(row) + int64_t{head_of(group, query)} * (tensor.columns / attention.heads);
}

RowList Call::list_of(int source, const Group& group) const {
  const auto& [part, selection, group_size, tail] = attention.sources[source];
  if (selection.columns == 0) return {cells[source], group.run->entry};
  const int token = group.queries.begin / attention.heads;
  const int32_t* groups = selection.row<int32_t>(group.run->row + token);
  const int32_t* end = std::partition_point(groups, groups + selection.columns, [](int32_t each) { return each >= 0; });
  const int seen = visible_rows(part, group.run->position + token).end;
  return {.cells = cells[source],
          .entry = group.run->entry,
          .selection = groups,
          .group_size = group_size,
          .selected = static_cast<int>(end - groups) * group_size,
          .tail = {tail ? seen - seen % group_size : seen, seen}};
}

Range Call::places_of(int source, const Group& group, Range some) const {
  const LatentSource& from = attention.sources[source];
  if (const RowList list = list_of(source, group); list.selection != nullptr) {
    return {0, list.selected + list.tail.size()};
  }
  const auto seen_by = [&](int query) {
    const int position = group.run->position + (group.queries.begin + query) / attention.heads;
    const Range rows = visible_rows(from.part, position);
    return Range{std::max(rows.begin, group.run->entry->seen_from(position).begin), rows.end};
  };
  return {seen_by(some.begin).begin, seen_by(some.end - 1).end};
}

// A query without a sink starts as if it had one with the lowest score: it vanishes beside any row, and keeps the total
// from 0 if there are none.
void Call::start(const Group& group, Range some, const PartialSoftmax& softmax) const {
  softmax.from_row(some.begin).clear(some.size());
  for (int query = some.begin; query < some.end; ++query) {
    const PartialSoftmax one = softmax.from_row(query);
    if (attention.sinks != nullptr) *one.maxima = floats_of(*attention.sinks)[head_of(group, query)] * kLog2E;
    *one.totals = 1;
  }
}

void Call::write_outputs(const Group& group, Range some, const PartialSoftmax& softmax) const {
  for (int query = some.begin; query < some.end; ++query) {
    const PartialSoftmax one = softmax.from_row(query);
    machine.kernels().divide_by_total(one.sums, one.totals, attention.value_size, head_in(output, group, query));
  }
}

SegmentReader::SegmentReader(const Call& call, const Group& group, float* memory)
    : call_(call), group_(group), panels_(call.machine, call.kernels, call.format, group.queries.size(), memory) {
  panels_.pack_queries(call.queries.columns / call.attention.heads, call.attention.scale * kLog2E,
                       [&](int query) { return call.head_in(call.queries, group, query); });
}

void SegmentReader::read(const Segment& segment, const PartialSoftmax& softmax) {
  const Range all{0, group_.queries.size()};
  const RowList list = call_.list_of(segment.source, group_);
  const Range places = call_.places_of(segment.source, group_, all);
  softmax.clear(all.size());
  for (int query = 0; query < all.end; ++query) {
    visible_[query] = list.selection != nullptr ? places : call_.places_of(segment.source, group_, {query, query + 1});
  }
  next_ = RowSpan(list, segment.places);
  while (!next_.blocks.empty() && next_.first < segment.places.end) {
    const RowSpan span = next_;
    next_ = span.end() < places.end ? RowSpan(list, {span.end(), places.end}) : RowSpan();
    panels_.pack_span(span, value_blocks());
    for (int index = 0; index < panels_.tiles().count(); ++index) take_span(span, index, softmax);
  }
}

// Which other queries share the tile decides only how many masked rows a query passes over, and those change nothing.
void SegmentReader::take_span(const RowSpan& span, int tile_index, const PartialSoftmax& softmax) {
  const Range tile = panels_.tiles()[tile_index];
  const Range blocks = span.blocks_of({visible_[tile.begin].begin, visible_[tile.end - 1].end});
  if (blocks.empty()) return;
  panels_.score(tile, blocks, scores_.data());
  mask(tile, span.first + blocks.begin * kBlockTerms, blocks.size() * kBlockTerms);
  const PartialSoftmax own = softmax.from_row(tile.begin);
  panels_.products().fold_softmax({.rows = tile.size(),
                                   .blocks = blocks.size(),
                                   .scores = scores_.data(),
                                   .scores_stride = kSpanRows,
                                   .weights = weights_.data(),
                                   .maxima = own.maxima,
                                   .totals = own.totals,
                                   .sums = own.sums,
                                   .sums_stride = own.stride,
                                   .first_block = blocks.begin});
  add_values(tile_index, blocks, own);
}

void SegmentReader::mask(Range tile, int first, int count) {
  constexpr float kMasked = -std::numeric_limits<float>::infinity();
  float* scores = scores_.data();
  for (int query = tile.begin; query < tile.end; ++query, scores += kSpanRows) {
    std::fill(scores, scores + std::clamp(visible_[query].begin - first, 0, count), kMasked);
    std::fill(scores + std::clamp(visible_[query].end - first, 0, count), scores + count, kMasked);
  }
}

// The products of all tiles share the fetching of the next span.
void SegmentReader::add_values(int tile_index, Range blocks, const PartialSoftmax& tile_softmax) const {
  const EvenSplit& tiles = panels_.tiles();
  const int pairs = ceil_div(value_blocks(), 2);
  const auto fetched = [&](int pair) { return (tile_index * pairs + pair) * kSpanRows / (tiles.count() * pairs); };
  const auto multiply = panels_.products().multiply[tiles[tile_index].size()];
  for (int pair = 0; pair < pairs; ++pair) {
    next_.prefetch({fetched(pair), fetched(pair + 1)}, call_.format.cell_bytes());
    multiply({.rows = weights_.data(),
              .columns = panels_.values(2 * pair, value_blocks(), blocks.begin),
              .blocks = blocks.size(),
              .sums = tile_softmax.sums + int64_t{pair} * kTileColumns,
              .sums_stride = tile_softmax.stride,
              .resume = true,
              .first_block = blocks.begin});
  }
}

}  // namespace estafet::cpu::latent
