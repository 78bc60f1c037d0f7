#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <numbers>
#include <span>
#include <vector>

#include "backend/cpu/attention/kernels.h"
#include "backend/cpu/context.h"
#include "backend/cpu/elementwise.h"
#include "backend/cpu/host_values.h"
#include "backend/cpu/machine/machine.h"
#include "backend/encoder_ops.h"
#include "base/error.h"

// A task of attention takes some queries of one head through their segment, a span of keys at a time. Spans lie at
// fixed places in the segment, and a masked key's weight is exactly zero. So how the queries are divided changes no
// bit.

namespace estafet::cpu {
namespace {

constexpr int kSegmentSpanKeys = 256;
constexpr int kSegmentSpanBlocks = kSegmentSpanKeys / kBlockTerms;
// Each task packs the keys and values anew, so it should have many queries, as long as every thread has some tasks.
constexpr int kMostTaskQueries = 512;
constexpr int kLeastTaskQueries = 64;
constexpr int kSegmentTasksPerThread = 4;

// Keys and values are rounded only for an instruction that is faster with bfloat16.
const ProductKernels& segment_products(const Machine& machine) {
  const ProductKernels& usual = machine.products_for(machine.dtype);
  return usual.row_block_bytes < machine.kernels().float32.row_block_bytes ? usual : machine.kernels().float32;
}

struct SegmentCall {
  const Kernels& kernels;
  const ProductKernels& products;
  const SegmentAttention& attention;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor output;

  int head_blocks = ceil_div(attention.head_size, kBlockTerms);
  int padded_size = round_up(attention.head_size, kTileColumns);
  int64_t panel_block_bytes = block_bytes(products.panel_dtype);
  // The pieces of a thread's scratch memory. Each is whole cache lines.
  int64_t panels_bytes = panel_block_bytes * kSegmentSpanBlocks * (padded_size / kPanelColumns);
  int64_t queries_bytes = kMostTaskQueries * products.row_bytes(head_blocks);
  int64_t softmax_bytes = PartialSoftmax::floats(kMostTaskQueries, padded_size) * kWordBytes;

  int64_t scratch_bytes() const { return 2 * panels_bytes + queries_bytes + softmax_bytes; }
};

struct SegmentTask {
  Range segment;
  Range queries;  // as positions in the segment
};

class SegmentHead {
 public:
  SegmentHead(const SegmentCall& call, const SegmentTask& task, int head, std::byte* scratch)
      : call_(call),
        task_(task),
        column_(head * call.attention.head_size),
        key_panels_(scratch),
        value_panels_(key_panels_ + call.panels_bytes),
        packed_queries_(value_panels_ + call.panels_bytes),
        softmax_(PartialSoftmax::at(reinterpret_cast<float*>(packed_queries_ + call.queries_bytes), task.queries.size(),
                                    call.padded_size)),
        tiles_(task.queries.size(), call.products.max_rows) {}

  void attend() {
    const int size = call_.attention.head_size;
    const int count = task_.queries.size();
    const float factor = call_.attention.scale * std::numbers::log2e_v<float>;
    const auto query_at = [&](int row) { return head_in(call_.queries, task_.queries.begin + row); };
    fetch(call_.queries, task_.queries);
    for (int tile = 0; tile < tiles_.count(); ++tile) {
      call_.products.pack_tile(tiles_[tile], size, factor, packed_tile(tiles_[tile]), query_at);
    }
    softmax_.clear(count);
    const Range seen = seen_by({0, count});
    for (int first = seen.begin; first < seen.end; first = span_.end) {
      span_ = {first, std::min(round_up(first + 1, kSegmentSpanKeys), seen.end)};
      call_.products.panel_dtype == DType::kFloat32 ? pack_span<float>() : pack_span<uint16_t>();
      for (int tile = 0; tile < tiles_.count(); ++tile) fold_tile(tiles_[tile]);
    }
    fetch(call_.output, task_.queries);
    for (int row = 0; row < count; ++row) {
      const PartialSoftmax one = softmax_.from_row(row);
      call_.kernels.divide_by_total(one.sums, one.totals, size, head_in(call_.output, task_.queries.begin + row));
    }
  }

 private:
  float* head_in(Tensor tensor, int position) const { return tensor.row(task_.segment.begin + position) + column_; }
  // The processor does not see a short piece of the next row coming.
  void fetch(Tensor tensor, Range positions) const {
    for (int position = positions.begin; position < positions.end; ++position) {
      const float* head = head_in(tensor, position);
      for (int i = 0; i < call_.attention.head_size; i += kPanelColumns) __builtin_prefetch(head + i, 0, 2);
    }
  }
  std::byte* packed_tile(Range rows) const {
    return packed_queries_ + rows.begin * call_.products.row_bytes(call_.head_blocks);
  }
  // Counted from the start of the span.
  std::byte* key_panel(int block) const { return key_panels_ + block * call_.head_blocks * call_.panel_block_bytes; }
  std::byte* value_block(int panel, int block) const {
    return value_panels_ + (panel * kSegmentSpanBlocks + block) * call_.panel_block_bytes;
  }

  Range seen_from(int row) const { return call_.attention.seen_from(task_.queries.begin + row, task_.segment.size()); }
  // It starts with a pair of panels, which is also where a matrix unit's step does.
  Range seen_by(Range rows) const {
    return {seen_from(rows.begin).begin / kTileColumns * kTileColumns, seen_from(rows.end - 1).end};
  }

  template <typename Element>
  const Element* elements_of(const float* head) {
    if constexpr (std::is_same_v<Element, float>) {
      return head;
    } else {
      call_.kernels.to_bfloat16(head, call_.attention.head_size, rounded_.data());
      return rounded_.data();
    }
  }

  // Padding is zero, since a weight of 0 must meet a finite value.
  template <typename Element>
  void pack_span() {
    const int size = call_.attention.head_size;
    const int blocks = round_up(span_.size(), kTileColumns) / kBlockTerms;
    const int first_padded = size % kTileColumns == 0 ? span_.size() / kBlockTerms : 0;
    fetch(call_.keys, span_);
    fetch(call_.values, span_);
    std::fill(key_panel(first_padded), key_panel(blocks), std::byte{0});
    for (int panel = 0; panel * kPanelColumns < call_.padded_size; ++panel) {
      std::fill(value_block(panel, first_padded), value_block(panel, blocks), std::byte{0});
    }
    for (int token = 0; token < span_.size(); ++token) {
      const Element* key = elements_of<Element>(head_in(call_.keys, span_.begin + token));
      write_column(key_panel(token / kPanelColumns), token % kPanelColumns, reinterpret_cast<const std::byte*>(key),
                   size * static_cast<int>(sizeof(Element)) / kWordBytes);
      const Element* value = elements_of<Element>(head_in(call_.values, span_.begin + token));
      for (int first = 0; first < size; first += kPanelColumns) {
        std::byte* line = value_block(first / kPanelColumns, 0) + panel_offset<Element>(token, 0);
        if (std::is_same_v<Element, float> && first + kPanelColumns <= size) {
          std::memcpy(line, value + first, kLineBytes);
          continue;
        }
        for (int i = 0; i < std::min(kPanelColumns, size - first); ++i) {
          std::memcpy(line + i * kWordBytes, value + first + i, sizeof(Element));
        }
      }
    }
  }

  void fold_tile(Range rows) {
    const Range seen = seen_by(rows);
    const Range keys{std::max(seen.begin, span_.begin), std::min(seen.end, span_.end)};
    if (keys.empty()) return;
    const int first_block = (keys.begin - span_.begin) / kBlockTerms;
    const int blocks = ceil_div(keys.size(), kBlockTerms);
    const auto multiply = call_.products.multiply[rows.size()];
    for (int block = 0; block < blocks; block += 2) {
      multiply(
          {.rows = packed_tile(rows),
           .columns = {{key_panel(first_block + block), key_panel(first_block + block + 1)}, call_.panel_block_bytes},
           .blocks = call_.head_blocks,
           .sums = &scores_[block * kBlockTerms],
           .sums_stride = kSegmentSpanKeys});
    }
    mask(rows, keys.begin, blocks * kBlockTerms);
    const PartialSoftmax running = softmax_.from_row(rows.begin);
    call_.products.fold_softmax({.rows = rows.size(),
                                 .blocks = blocks,
                                 .scores = scores_.data(),
                                 .scores_stride = kSegmentSpanKeys,
                                 .weights = weights_.data(),
                                 .maxima = running.maxima,
                                 .totals = running.totals,
                                 .sums = running.sums,
                                 .sums_stride = running.stride});
    for (int panel = 0; panel * kPanelColumns < call_.padded_size; panel += 2) {
      multiply(
          {.rows = weights_.data(),
           .columns = {{value_block(panel, first_block), value_block(panel + 1, first_block)}, call_.panel_block_bytes},
           .blocks = blocks,
           .sums = running.sums + panel * kPanelColumns,
           .sums_stride = running.stride,
           .resume = true});
    }
  }

  void mask(Range rows, int first_key, int count) {
    constexpr float kHidden = -std::numeric_limits<float>::infinity();
    for (int row = rows.begin; row < rows.end; ++row) {
      float* scores = &scores_[(row - rows.begin) * kSegmentSpanKeys];
      const Range seen = seen_from(row);
      std::fill(scores, scores + std::clamp(seen.begin - first_key, 0, count), kHidden);
      std::fill(scores + std::clamp(seen.end - first_key, 0, count), scores + count, kHidden);
    }
  }

  const SegmentCall& call_;
  SegmentTask task_;
  int column_;
  std::byte* key_panels_;
  std::byte* value_panels_;
  std::byte* packed_queries_;
  PartialSoftmax softmax_;
  EvenSplit tiles_;  // of the task's queries
  Range span_;       // the keys in the panels
  alignas(kLineBytes) std::array<float, kMaxProductRows * kSegmentSpanKeys> scores_;
  alignas(kLineBytes) std::array<std::byte, sizeof(scores_)> weights_;
  std::array<uint16_t, kLargestSegmentHead> rounded_;
};

void attend_segments(Machine& machine, Scratch& scratch, const SegmentAttention& attention,
                     std::span<const Range> segments, Tensor queries, Tensor keys, Tensor values, Tensor output) {
  const int heads = attention.heads;
  ESTAFET_CHECK(attention.head_size % 2 == 0 && attention.head_size <= kLargestSegmentHead);
  for (const Tensor& tensor : {queries, keys, values, output}) {
    ESTAFET_CHECK(tensor.rows == output.rows && tensor.columns == heads * attention.head_size);
  }
  const int threads = machine.pool.size();
  const int task_queries =
      std::clamp(output.rows * heads / (kSegmentTasksPerThread * threads), kLeastTaskQueries, kMostTaskQueries);
  std::vector<SegmentTask> tasks;
  for (const Range segment : segments) {
    ESTAFET_CHECK(segment.begin >= 0 && segment.end <= output.rows);
    const EvenSplit pieces(segment.size(), task_queries);
    for (int piece = 0; piece < pieces.count(); ++piece) tasks.push_back({segment, pieces[piece]});
  }
  const SegmentCall call{machine.kernels(), segment_products(machine), attention, queries, keys, values, output};
  auto* memory = scratch.reserve<std::byte>(threads * call.scratch_bytes());
  machine.pool.run(count_of(tasks) * heads, [&](int task, int thread) {
    SegmentHead(call, tasks[task / heads], task % heads, memory + thread * call.scratch_bytes()).attend();
  });
}

class CpuEncoderOps final : public EncoderOps {
 public:
  explicit CpuEncoderOps(Context& context) : machine_(context.machine), scratch_(context.scratch) {}

  void attend(const SegmentAttention& attention, std::span<const Range> segments, Tensor queries, Tensor keys,
              Tensor values, Tensor output) override {
    attend_segments(machine_, scratch_, attention, segments, queries, keys, values, output);
  }

  void rotate(int head_size, Tensor turns, Tensor heads) override {
    ESTAFET_CHECK(turns.rows == heads.rows && turns.columns <= head_size && heads.columns % head_size == 0);
    for_each_row(machine_.pool, heads.rows, heads.columns, [&](int row) {
      for (int column = 0; column < heads.columns; column += head_size) {
        machine_.kernels().rotate(heads.row(row) + column, turns.columns / 2, turns.row(row));
      }
    });
  }

  void add_rows(const Values& table, std::span<const int> indices, Tensor hidden) override {
    run_add_positions(machine_, floats_of(table), indices, hidden);
  }

  void average(std::span<const Range> segments, Tensor input, Tensor output) override {
    ESTAFET_CHECK(output.rows == count_of(segments) && output.columns == input.columns);
    const Kernels& kernels = machine_.kernels();
    machine_.pool.run(output.rows, [&](int index, int /*thread*/) {
      const Range rows = segments[index];
      ESTAFET_CHECK(!rows.empty() && rows.begin >= 0 && rows.end <= input.rows);
      float* mean = output.row(index);
      for (int row = rows.begin; row < rows.end; ++row) {
        kernels.scale(input.row(row), input.columns, 1, nullptr, mean, /*accumulate=*/row > rows.begin);
      }
      kernels.scale(mean, input.columns, 1 / static_cast<float>(rows.size()), nullptr, mean, /*accumulate=*/false);
    });
  }

 private:
  Machine& machine_;
  Scratch& scratch_;
};

}  // namespace

std::unique_ptr<EncoderOps> make_encoder_ops(Context& context) { return std::make_unique<CpuEncoderOps>(context); }

}  // namespace estafet::cpu
