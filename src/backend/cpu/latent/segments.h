#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "backend/cpu/attention/kernels.h"
#include "backend/cpu/latent/panels.h"

namespace estafet::cpu::latent {

// Each segment of a list has a softmax of its own, and these are folded from left to right. So any threads may take the
// segments. Their size, and that of spans, is part of the arithmetic.
inline constexpr int kSegmentRows = 4 * kSpanRows;

// Queries that share their passes over the rows. A run's queries are numbered by token, then by head. With a selection,
// they are of one token.
struct Group {
  const TokenRun* run = nullptr;
  Range queries;
};

struct Segment {
  int source = 0;
  Range places;
};

// What the tasks of one attention operation share. A `query` counts from its group's first.
struct Call {
  int head_of(const Group& group, int query) const { return (group.queries.begin + query) % attention.heads; }
  float* head_in(Tensor tensor, const Group& group, int query) const;

  RowList list_of(int source, const Group& group) const;
  // Those that any of the queries `some` attends to.
  Range places_of(int source, const Group& group, Range some) const;

  template <typename Take>
  void for_each_segment(const Group& group, const Take& take) const {
    for (int source = 0; source < count_of(cells); ++source) {
      for (Range rest = places_of(source, group, {0, group.queries.size()}); !rest.empty();) {
        const int end = std::min(rest.end, round_up(rest.begin + 1, kSegmentRows));
        take(Segment{source, {rest.begin, end}});
        rest.begin = end;
      }
    }
  }

  // Makes the queries a softmax over their sinks, or over nothing.
  void start(const Group& group, Range some, const PartialSoftmax& softmax) const;
  void write_outputs(const Group& group, Range some, const PartialSoftmax& softmax) const;

  Machine& machine;
  const RowKernels& kernels;
  const LatentAttention& attention;
  RowFormat format;
  std::vector<PartCells> cells;  // by source
  Tensor queries;
  Tensor output;
  AttentionKernels folding = attention_kernels(machine.instructions.width);
};

// Takes one group's queries through segments.
class SegmentReader {
 public:
  // `memory` has TaskPanels::floats().
  SegmentReader(const Call& call, const Group& group, float* memory);

  // Makes `softmax` that of the segment alone.
  void read(const Segment& segment, const PartialSoftmax& softmax);

 private:
  int value_blocks() const { return ceil_div(call_.attention.value_size, kBlockTerms); }
  void take_span(const RowSpan& span, int tile_index, const PartialSoftmax& softmax);
  void mask(Range tile, int first, int count);
  void add_values(int tile_index, Range blocks, const PartialSoftmax& tile_softmax) const;

  alignas(kLineBytes) std::array<float, kMaxProductRows * kSpanRows> scores_;
  std::array<std::byte, sizeof(float) * kMaxProductRows * kSpanRows> weights_;
  std::array<Range, kTaskQueries> visible_;
  const Call& call_;
  const Group& group_;
  TaskPanels panels_;
  RowSpan next_;
};

}  // namespace estafet::cpu::latent
