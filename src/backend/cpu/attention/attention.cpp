#include "backend/cpu/attention/attention.h"

#include <algorithm>
#include <atomic>
#include <tuple>

#include "backend/cpu/attention/span_attention.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

// Threads share a group of at most so many queries by dividing its context. If they divided the queries, each would
// read the whole context.
constexpr int kFewQueries = 32;
// Bounds the memory in which the spans of divided contexts wait to be folded.
constexpr int64_t kMaxWaitingFloats = 16 << 20;
// Groups differ in length, so many threads need several each to end together.
constexpr int kMaxGroupsPerThread = 4;

// Head by head, so that each thread's share of the list has a like mix of long and short groups.
std::vector<QueryGroup> group_queries(const AttentionCall& call, std::span<const TokenRun> runs,
                                      const BlockSelection* selection) {
  const Attention& attention = call.attention;
  const int heads = attention.heads / attention.kv_heads;
  const int threads = call.machine.pool.size();
  const int wanted = threads * std::clamp(threads / 2, 1, kMaxGroupsPerThread);
  const int largest = std::clamp(ceil_div(call.queries.rows * attention.heads, wanted), kFewQueries, kMaxGroupQueries);
  std::vector<QueryGroup> groups;
  // Groups are whole tiles of rows, but for the earliest. The latest, which see most, come first.
  const auto add = [&](QueryGroup group) {
    const Range all = group.queries;
    const int even = ceil_div(all.size(), ceil_div(all.size(), largest));
    const int size = std::min(round_up(even, call.products.max_rows), kMaxGroupQueries);
    for (int end = all.end; end > all.begin; end -= size) {
      group.queries = {std::max(all.begin, end - size), end};
      groups.push_back(group);
    }
  };
  for (int head = 0; head < attention.kv_heads; ++head) {
    for (const TokenRun& run : runs) {
      if (selection == nullptr && run.count > 0) {
        add({&run, head, heads, {0, run.count * heads}, attention.window, attention.chunked});
      }
      for (int token = 0; selection != nullptr && token < run.count; ++token) {
        const std::span<const int> blocks = selection->blocks[(run.row + token) * attention.kv_heads + head];
        add({&run,
             head,
             heads,
             {token * heads, (token + 1) * heads},
             attention.window,
             attention.chunked,
             selection->block_tokens,
             blocks});
      }
    }
  }
  return groups;
}

int64_t work_of(const QueryGroup& group) {
  const int64_t tokens = group.block_tokens > 0 ? std::ssize(group.blocks) * group.block_tokens : group.reach().size();
  return tokens * group.queries.size();
}

// All that a schedule without a selection depends on, within one step.
auto schedule_key(const Attention& attention, std::span<const TokenRun> runs) {
  return std::tuple(runs.data(), attention.heads, attention.kv_heads, attention.head_size, attention.window,
                    attention.chunked);
}

AttentionCall checked_call(const Machine& machine, const Attention& attention, LayerCells cells,
                           std::span<const TokenRun> runs, Tensor queries, Tensor output) {
  ESTAFET_CHECK(queries.rows == rows_in(runs));
  ESTAFET_CHECK(queries.columns == attention.heads * attention.head_size);
  ESTAFET_CHECK(output.rows == queries.rows && output.columns == queries.columns);
  ESTAFET_CHECK(attention.window > 0 || !attention.chunked);
  return {machine, attention, cells, queries, output};
}

}  // namespace

// A group's softmax is that of its spans, folded from left to right. One task does all of that, or else each span is a
// task, and the last of them to end folds their results. The bits are the same.
class AttentionSchedule {
 public:
  AttentionSchedule(const AttentionCall& call, std::span<const TokenRun> runs, const BlockSelection* selection)
      : key_(schedule_key(call.attention, runs)), groups_(group_queries(call, runs, selection)) {
    const int threads = call.machine.pool.size();
    int64_t work = 0;
    for (const QueryGroup& group : groups_) work += work_of(group);
    const auto like_first = [&](const QueryGroup& group) { return work_of(group) == work_of(groups_.front()); };
    const bool balanced = groups_.size() % threads == 0 && std::ranges::all_of(groups_, like_first);
    tasks_.reserve(groups_.size());
    for (const QueryGroup& group : groups_) {
      const bool heavy = threads > 1 && !balanced && work_of(group) * 2 * threads > work;
      if (!heavy || group.queries.size() > kFewQueries || !divide(call, group)) tasks_.push_back({&group});
    }
    ended_ = std::vector<EndedSpans>(divided_.size());
  }

  bool suits(const Attention& attention, std::span<const TokenRun> runs) const {
    return key_ == schedule_key(attention, runs);
  }

  void run(const AttentionCall& call, ThreadPool& pool, Scratch& scratch) {
    const int64_t thread_floats = call.softmax_floats(kMaxGroupQueries) + SpanAttention::scratch_floats(call);
    auto* memory = scratch.reserve<float>(pool.size() * thread_floats + waiting_floats_);
    float* waiting = memory + pool.size() * thread_floats;
    pool.run(count_of(tasks_),
             [&](int task, int thread) { attend(call, task, memory + thread * thread_floats, waiting); });
  }

 private:
  struct Task {
    const QueryGroup* group = nullptr;
    int position = 0;           // where its first span is looked for
    int64_t waits_at = kWhole;  // for a task of one span
    int divided = 0;            // and its group's place in `divided_`
  };
  struct alignas(kLineBytes) EndedSpans {
    std::atomic<int> count = 0;
  };
  static constexpr int64_t kWhole = -1;

  bool divide(const AttentionCall& call, const QueryGroup& group) {
    std::vector<int> starts;
    for (int at = group.next_seen(0); at != QueryGroup::kNoToken; at = group.next_seen(round_up(at + 1, kSpanTokens))) {
      starts.push_back(at);
    }
    const int64_t span_floats = call.softmax_floats(group.queries.size());
    if (starts.size() < 2 || waiting_floats_ + std::ssize(starts) * span_floats > kMaxWaitingFloats) return false;
    divided_.push_back({count_of(tasks_), count_of(tasks_) + count_of(starts)});
    for (const int start : starts) {
      tasks_.push_back({&group, start, waiting_floats_, count_of(divided_) - 1});
      waiting_floats_ += span_floats;
    }
    return true;
  }

  static SpanCells first_keys(const AttentionCall& call, const Task& task) {
    return locate_cells(call.cells.keys, *task.group, task.group->next_span(task.position));
  }

  void attend(const AttentionCall& call, int index, float* scratch, float* waiting) {
    const Task& task = tasks_[index];
    const QueryGroup& group = *task.group;
    const bool whole = task.waits_at == kWhole;
    const PartialSoftmax running = call.softmax_at(whole ? scratch : waiting + task.waits_at, group.queries.size());
    running.clear(group.queries.size());
    SpanAttention spans(call, group, scratch + call.softmax_floats(kMaxGroupQueries));
    Span span = group.next_span(task.position);
    SpanCells keys = locate_cells(call.cells.keys, group, span);
    while (span.count > 0) {
      const Span next = whole ? group.next_span(round_up(span.tokens().end, kSpanTokens)) : Span{};
      const SpanCells keys_ahead = next.count > 0 ? locate_cells(call.cells.keys, group, next)
                                                  : first_keys(call, tasks_[std::min(index + 1, count_of(tasks_) - 1)]);
      spans.fold(span, keys, keys_ahead, running);
      span = next;
      keys = keys_ahead;
    }
    if (whole) {
      call.write_outputs(group, running);
    } else if (++ended_[task.divided].count == divided_[task.divided].size()) {
      ended_[task.divided].count = 0;
      join(call, divided_[task.divided], waiting);
    }
  }

  void join(const AttentionCall& call, Range tasks, float* waiting) const {
    const QueryGroup& group = *tasks_[tasks.begin].group;
    const int rows = group.queries.size();
    const auto result_of = [&](int task) { return call.softmax_at(waiting + tasks_[task].waits_at, rows); };
    const PartialSoftmax running = result_of(tasks.begin);
    for (int task = tasks.begin + 1; task < tasks.end; ++task) call.kernels.fold(result_of(task), rows, running);
    call.write_outputs(group, running);
  }

  decltype(schedule_key({}, {})) key_;
  std::vector<QueryGroup> groups_;
  std::vector<Task> tasks_;
  std::vector<Range> divided_;  // the tasks of each divided group
  std::vector<EndedSpans> ended_;
  int64_t waiting_floats_ = 0;
};

void run_attention(Machine& machine, Scratch& scratch, const Attention& attention, LayerCells cells,
                   std::span<const TokenRun> runs, Tensor queries, Tensor output, const BlockSelection* selection) {
  const AttentionCall call = checked_call(machine, attention, cells, runs, queries, output);
  AttentionSchedule(call, runs, selection).run(call, machine.pool, scratch);
}

Attender::Attender() = default;
Attender::~Attender() = default;

void Attender::start_step() { schedules_.clear(); }

void Attender::attend(Machine& machine, Scratch& scratch, const Attention& attention, LayerCells cells,
                      std::span<const TokenRun> runs, Tensor queries, Tensor output) {
  const AttentionCall call = checked_call(machine, attention, cells, runs, queries, output);
  auto schedule = std::ranges::find_if(schedules_, [&](const auto& known) { return known->suits(attention, runs); });
  if (schedule == schedules_.end()) {
    schedule = schedules_.insert(schedule, std::make_unique<AttentionSchedule>(call, runs, nullptr));
  }
  (*schedule)->run(call, machine.pool, scratch);
}

}  // namespace estafet::cpu
