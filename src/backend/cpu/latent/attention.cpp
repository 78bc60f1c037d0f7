#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <vector>

#include "backend/cpu/latent/operations.h"
#include "backend/cpu/latent/softmax.h"
#include "backend/cpu/weights.h"
#include "base/error.h"

namespace estafet::cpu::latent {
namespace {

// Each segment of a list has a softmax of its own, and these are merged from left to right. So any threads may take
// the segments. Their size, and that of spans, is part of the arithmetic.
constexpr int kSegmentRows = 4 * kSpanRows;
constexpr int kWaveSegmentsPerThread = 8;
constexpr int kFewestQueries = 6;
constexpr int kMergedQueries = 8;
constexpr float kLog2E = std::numbers::log2e_v<float>;

// Queries that share their passes over the rows. A run's queries are numbered by token, then by head.
struct Group {
  const TokenRun* run = nullptr;
  Range queries;
};

struct Segment {
  int source = 0;
  Range places;
};

struct Call {
  Machine& machine;
  const RowKernels& kernels;
  const LatentAttention& attention;
  RowFormat format;
  std::vector<PartCells> cells;  // by source
  Tensor queries;
  Tensor output;

  int token_of(const Group& group, int query) const { return (group.queries.begin + query) / attention.heads; }
  int head_of(const Group& group, int query) const { return (group.queries.begin + query) % attention.heads; }

  float* head_in(Tensor tensor, const Group& group, int query) const {
    return tensor.data + (group.run->row + token_of(group, query)) * tensor.stride +
           int64_t{head_of(group, query)} * (tensor.columns / attention.heads);
  }

  // Null without one. With one, a group has a single token.
  const float* selection_of(int source, const Group& group) const {
    const Tensor selection = attention.sources[source].selection;
    return selection.columns > 0 ? selection.data + (group.run->row + token_of(group, 0)) * selection.stride : nullptr;
  }

  Range places_of(int source, const Group& group, Range some) const {
    const auto& [part, selection] = attention.sources[source];
    if (const float* rows = selection_of(source, group)) {
      const float* end = std::partition_point(rows, rows + selection.columns, [](float row) { return row >= 0; });
      return {0, static_cast<int>(end - rows)};
    }
    return {visible_rows(part, group.run->position + token_of(group, some.begin)).begin,
            visible_rows(part, group.run->position + token_of(group, some.end - 1)).end};
  }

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

  int64_t work_of(const Group& group) const {
    int64_t segments = 0;
    for_each_segment(group, [&](const Segment& /*segment*/) { ++segments; });
    return segments * group.queries.size();
  }

  void start(const Group& group, int query, const PartialSoftmax& softmax) const {
    softmax.clear(query);
    if (attention.sinks == nullptr) return;
    softmax.add_sink(query, static_cast<const HostValues*>(attention.sinks)->values[head_of(group, query)] * kLog2E);
  }
};

// Takes one group's queries through segments.
class SegmentReader {
 public:
  SegmentReader(const Call& call, const Group& group, float* memory)
      : call_(call), group_(group), panels_(call.machine, call.kernels, call.format, group.queries.size(), memory) {
    panels_.pack_queries(call.queries.columns / call.attention.heads, call.attention.scale * kLog2E,
                         [&](int query) { return call.head_in(call.queries, group, query); });
  }

  void read(const Segment& segment, const PartialSoftmax& softmax) {
    const RowList list{call_.cells[segment.source], group_.run->entry, call_.selection_of(segment.source, group_)};
    for (int query = 0; query < group_.queries.size(); ++query) {
      softmax.clear(query);
      visible_[query] =
          list.selection != nullptr ? segment.places : call_.places_of(segment.source, group_, {query, query + 1});
    }
    const int end = call_.places_of(segment.source, group_, {0, group_.queries.size()}).end;
    next_ = RowSpan(list, segment.places);
    while (!next_.blocks.empty() && next_.first < segment.places.end) {
      const RowSpan span = next_;
      next_ = span.end() < end ? RowSpan(list, {span.end(), end}) : RowSpan();
      panels_.pack_span(span, value_blocks());
      for (int tile = 0; tile < panels_.tiles().count(); ++tile) take_span(span, tile, softmax);
    }
  }

 private:
  int value_blocks() const { return ceil_div(call_.attention.value_size, kBlockTerms); }

  // Which other queries share the tile decides only how many masked rows a query passes over, and those change nothing.
  void take_span(const RowSpan& span, int index, const PartialSoftmax& softmax) {
    const Range tile = panels_.tiles()[index];
    const Range blocks = span.blocks_of({visible_[tile.begin].begin, visible_[tile.end - 1].end});
    if (blocks.empty()) return;
    panels_.score(tile, blocks, scores_.data());
    mask(tile, span.first + blocks.begin * kBlockTerms, blocks.size() * kBlockTerms);
    const SoftmaxSpan fold = softmax.span(tile, blocks.size(), scores_.data(), weights_.data());
    panels_.products().fold_softmax(fold);

    // The products share the fetching of the next span.
    const int pairs = ceil_div(value_blocks(), 2);
    const auto fetched = [&](int pair) {
      return (index * pairs + pair) * kSpanRows / (panels_.tiles().count() * pairs);
    };
    for (int pair = 0; pair < pairs; ++pair) {
      next_.prefetch({fetched(pair), fetched(pair + 1)}, call_.format.cell_bytes());
      panels_.products().multiply[tile.size()]({.rows = weights_.data(),
                                                .columns = panels_.values(2 * pair, value_blocks(), blocks.begin),
                                                .blocks = blocks.size(),
                                                .sums = fold.sums + int64_t{pair} * kTileColumns,
                                                .sums_stride = fold.sums_stride,
                                                .resume = true});
    }
  }

  void mask(Range tile, int first, int count) {
    constexpr float kMasked = -std::numeric_limits<float>::infinity();
    float* scores = scores_.data();
    for (int query = tile.begin; query < tile.end; ++query, scores += kSpanRows) {
      std::fill(scores, scores + std::clamp(visible_[query].begin - first, 0, count), kMasked);
      std::fill(scores + std::clamp(visible_[query].end - first, 0, count), scores + count, kMasked);
    }
  }

  alignas(kLineBytes) std::array<float, kMaxTileRows * kSpanRows> scores_;
  std::array<std::byte, sizeof(float) * kMaxTileRows * kSpanRows> weights_;
  std::array<Range, kTaskQueries> visible_;
  const Call& call_;
  const Group& group_;
  TaskPanels panels_;
  RowSpan next_;
};

// Each thread's panels, and after them `softmaxes` partial results.
class Memory {
 public:
  Memory(const Call& call, Scratch& scratch, int softmaxes)
      : call_(call),
        panel_floats_(TaskPanels::floats(call.format)),
        softmax_floats_(PartialSoftmax::floats(call.attention.value_size)),
        floats_(scratch.reserve<float>(call.machine.pool.size() * panel_floats_ + softmaxes * softmax_floats_)) {}

  float* panels(int thread) const { return floats_ + thread * panel_floats_; }
  PartialSoftmax softmax(int index) const {
    return {call_.machine.kernels(), call_.attention.value_size,
            panels(call_.machine.pool.size()) + index * softmax_floats_};
  }

 private:
  const Call& call_;
  int64_t panel_floats_;
  int64_t softmax_floats_;
  float* floats_;
};

void run_whole_groups(const Call& call, Scratch& scratch, const std::vector<Group>& groups) {
  const Memory memory(call, scratch, 2 * call.machine.pool.size());
  call.machine.pool.run(count_of(groups), [&](int task, int thread) {
    const Group& group = groups[task];
    const int queries = group.queries.size();
    const PartialSoftmax whole = memory.softmax(2 * thread);
    const PartialSoftmax part = memory.softmax(2 * thread + 1);
    SegmentReader reader(call, group, memory.panels(thread));
    for (int query = 0; query < queries; ++query) call.start(group, query, whole);
    call.for_each_segment(group, [&](const Segment& segment) {
      reader.read(segment, part);
      for (int query = 0; query < queries; ++query) whole.merge(query, part);
    });
    for (int query = 0; query < queries; ++query) whole.finish(query, call.head_in(call.output, group, query));
  });
}

// A segment of a group that several threads share.
struct Piece {
  int group = 0;
  Segment segment;
  bool first = false;
  bool last = false;
};

std::vector<Piece> cut_into_pieces(const Call& call, const std::vector<Group>& groups) {
  std::vector<Piece> pieces;
  for (int group = 0; group < count_of(groups); ++group) {
    const size_t first = pieces.size();
    call.for_each_segment(groups[group], [&](const Segment& segment) { pieces.push_back({group, segment}); });
    pieces[first].first = pieces.back().last = true;
  }
  return pieces;
}

// In waves, so that the partial results take the same memory for any context.
void run_shared_groups(const Call& call, Scratch& scratch, const std::vector<Group>& groups) {
  constexpr int kMergeTasks = kTaskQueries / kMergedQueries;
  ThreadPool& pool = call.machine.pool;
  const std::vector<Piece> pieces = cut_into_pieces(call, groups);
  const int longest_wave = kWaveSegmentsPerThread * pool.size();
  const Memory memory(call, scratch, longest_wave + count_of(groups));
  for (int done = 0; done < count_of(pieces); done += longest_wave) {
    const auto wave = std::span(pieces).subspan(done, std::min(longest_wave, count_of(pieces) - done));
    pool.run(count_of(wave), [&](int task, int thread) {
      SegmentReader(call, groups[wave[task].group], memory.panels(thread))
          .read(wave[task].segment, memory.softmax(task));
    });
    pool.run(kMergeTasks, [&](int task, int /*thread*/) {
      for (int index = 0; index < count_of(wave); ++index) {
        const Piece& piece = wave[index];
        const Group& group = groups[piece.group];
        const PartialSoftmax whole = memory.softmax(longest_wave + piece.group);
        const int queries = group.queries.size();
        for (int query = queries * task / kMergeTasks; query < queries * (task + 1) / kMergeTasks; ++query) {
          if (piece.first) call.start(group, query, whole);
          whole.merge(query, memory.softmax(index));
          if (piece.last) whole.finish(query, call.head_in(call.output, group, query));
        }
      }
    });
  }
}

std::vector<Group> cut_into_groups(const Call& call, std::span<const TokenRun> runs, int largest) {
  const int heads = call.attention.heads;
  const bool selecting = std::ranges::any_of(call.attention.sources,
                                             [](const LatentSource& source) { return source.selection.columns > 0; });
  std::vector<Group> groups;
  for (const TokenRun& run : runs) {
    const int alike = selecting ? heads : run.count * heads;
    const EvenSplit split(alike, largest);
    for (int first = 0; first < run.count * heads; first += alike) {
      for (int i = 0; i < split.count(); ++i) groups.push_back({&run, {first + split[i].begin, first + split[i].end}});
    }
  }
  // The longest come first, so that the threads end together.
  std::ranges::reverse(groups);
  return groups;
}

}  // namespace

void attend(Context& context, const RowKernels& kernels, const LatentAttention& attention, Rows rows, Tensor queries,
            Tensor output) {
  const std::span<const TokenRun> runs = context.step.runs_of(rows);
  const int size = attention.sources.at(0).part.size;
  ESTAFET_CHECK(queries.rows == (runs.empty() ? 0 : runs.back().row + runs.back().count));
  ESTAFET_CHECK(queries.columns == attention.heads * size && attention.value_size <= size);
  ESTAFET_CHECK(output.rows == queries.rows && output.columns == attention.heads * attention.value_size);
  Call call{context.machine, kernels, attention, RowFormat(context.machine, size), {}, queries, output};
  for (const auto& [part, selection] : attention.sources) {
    ESTAFET_CHECK(part.size == size && (selection.columns == 0 || selection.rows == queries.rows));
    call.cells.push_back(cells_of(context, part));
  }

  const int threads = context.machine.pool.size();
  int64_t work = 0;
  for (const Group& group : cut_into_groups(call, runs, kTaskQueries)) work += call.work_of(group);
  const auto largest = static_cast<int>(std::clamp<int64_t>(work / threads, kFewestQueries, kTaskQueries));
  std::vector<Group> whole;
  std::vector<Group> shared;
  for (const Group& group : cut_into_groups(call, runs, largest)) {
    const bool too_long =
        threads > 1 && call.work_of(group) > std::max<int64_t>(work / threads / 2, group.queries.size());
    (too_long ? shared : whole).push_back(group);
  }
  if (!whole.empty()) run_whole_groups(call, context.scratch, whole);
  if (!shared.empty()) run_shared_groups(call, context.scratch, shared);
}

}  // namespace estafet::cpu::latent
