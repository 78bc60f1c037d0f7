#include <algorithm>
#include <vector>

#include "backend/cpu/latent/operations.h"
#include "backend/cpu/latent/segments.h"
#include "base/error.h"

namespace estafet::cpu::latent {
namespace {

constexpr int kWaveSegmentsPerThread = 8;
constexpr int kFewestQueries = 6;
constexpr int kFoldTasks = 16;

// Each thread's panels, and after them `softmaxes` partial results.
class Memory {
 public:
  Memory(const Call& call, Scratch& scratch, int softmaxes)
      : threads_(call.machine.pool.size()),
        stride_(round_up(call.attention.value_size, kTileColumns)),
        panel_floats_(TaskPanels::floats(call.format)),
        floats_(scratch.reserve<float>(threads_ * panel_floats_ + softmaxes * softmax_floats())) {}

  float* panels(int thread) const { return floats_ + thread * panel_floats_; }

  PartialSoftmax softmax(int index) const {
    return PartialSoftmax::at(panels(threads_) + index * softmax_floats(), kTaskQueries, stride_);
  }

 private:
  int64_t softmax_floats() const { return PartialSoftmax::floats(kTaskQueries, stride_); }

  int threads_;
  int stride_;
  int64_t panel_floats_;
  float* floats_;
};

int64_t work_of(const Call& call, const Group& group) {
  int64_t segments = 0;
  call.for_each_segment(group, [&](const Segment& /*segment*/) { ++segments; });
  return segments * group.queries.size();
}

void run_whole_groups(const Call& call, Scratch& scratch, const std::vector<Group>& groups) {
  const Memory memory(call, scratch, 2 * call.machine.pool.size());
  call.machine.pool.run(count_of(groups), [&](int task, int thread) {
    const Group& group = groups[task];
    const Range all{0, group.queries.size()};
    const PartialSoftmax whole = memory.softmax(2 * thread);
    const PartialSoftmax part = memory.softmax(2 * thread + 1);
    SegmentReader reader(call, group, memory.panels(thread));
    call.start(group, all, whole);
    call.for_each_segment(group, [&](const Segment& segment) {
      reader.read(segment, part);
      call.folding.fold(part, all.size(), whole);
    });
    call.write_outputs(group, all, whole);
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
    pool.run(kFoldTasks, [&](int task, int /*thread*/) {
      for (int index = 0; index < count_of(wave); ++index) {
        const Piece& piece = wave[index];
        const Group& group = groups[piece.group];
        const PartialSoftmax whole = memory.softmax(longest_wave + piece.group);
        const int queries = group.queries.size();
        const Range some{queries * task / kFoldTasks, queries * (task + 1) / kFoldTasks};
        if (piece.first) call.start(group, some, whole);
        call.folding.fold(memory.softmax(index).from_row(some.begin), some.size(), whole.from_row(some.begin));
        if (piece.last) call.write_outputs(group, some, whole);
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
  ESTAFET_CHECK(queries.rows == rows_in(runs));
  ESTAFET_CHECK(queries.columns == attention.heads * size && attention.value_size <= size);
  ESTAFET_CHECK(output.rows == queries.rows && output.columns == attention.heads * attention.value_size);
  Call call{context.machine, kernels, attention, RowFormat(context.machine, size), {}, queries, output};
  for (const LatentSource& source : attention.sources) {
    ESTAFET_CHECK(source.part.size == size && (source.selection.columns == 0 || source.selection.rows == queries.rows));
    call.cells.push_back(cells_of(context, source.part));
  }

  const int threads = context.machine.pool.size();
  int64_t work = 0;
  for (const Group& group : cut_into_groups(call, runs, kTaskQueries)) work += work_of(call, group);
  const auto largest = static_cast<int>(std::clamp<int64_t>(work / threads, kFewestQueries, kTaskQueries));
  std::vector<Group> whole;
  std::vector<Group> shared;
  for (const Group& group : cut_into_groups(call, runs, largest)) {
    const bool too_long =
        threads > 1 && work_of(call, group) > std::max<int64_t>(work / threads / 2, group.queries.size());
    (too_long ? shared : whole).push_back(group);
  }
  if (!whole.empty()) run_whole_groups(call, context.scratch, whole);
  if (!shared.empty()) run_shared_groups(call, context.scratch, shared);
}

}  // namespace estafet::cpu::latent
