#include "cuda/head_pass.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace estafet::cuda {
namespace {

// Groups run side by side in one launch, so they must not overlap. That is known only of different columns of one
// buffer.
bool lie_apart(const HeadGroup& group, int head_size, Tensor heads) {
  const auto first = static_cast<int64_t>(reinterpret_cast<intptr_t>(heads.data) -
                                          reinterpret_cast<intptr_t>(group.heads.data.address)) /
                     static_cast<int64_t>(sizeof(float));
  return group.heads.stride == heads.stride && first >= group.count * head_size &&
         first + heads.columns <= heads.stride;
}

}  // namespace

void HeadPass::start_step() {
  for (auto& [rope, turns] : turns_) turns.current = false;
}

void HeadPass::rotate(const Rotation& rotation, Tensor heads, int lag) {
  if (heads.rows == 0 || (rotation.rope == nullptr && rotation.norm == nullptr)) return;
  HeadGroup& group = group_for(heads, rotation.head_size, rotation.rows, /*extend=*/false);
  group.norm = form_of(rotation.norm);
  ESTAFET_CHECK(!group.norm.gains || group.norm.size == rotation.head_size);
  if (rotation.rope == nullptr) return;
  const auto& rope = *static_cast<const DeviceRope*>(rotation.rope);
  ESTAFET_CHECK(rotation.first + 2 * rope.pairs <= rotation.head_size);
  group.turns = turns_of(rope, lag);
  group.first_turned = rotation.first;
  group.pairs = rope.pairs;
  group.interleaved = rotation.interleaved;
  group.sine_sign = rotation.backwards ? -1 : 1;
}

void HeadPass::write_cache(const Attention& attention, Tensor keys, Tensor values) {
  for (const bool is_value : {false, true}) {
    const Tensor heads = is_value ? values : keys;
    ESTAFET_CHECK(heads.columns == attention.kv_heads * attention.head_size);
    HeadGroup& group = group_for(heads, attention.head_size, Rows::kAll, /*extend=*/true);
    group.cells = plan_.cells(attention.layer, is_value);
    group.is_value = is_value;
    group.is_float8 = plan_.is_float8(attention.layer);
  }
  launch();
}

void HeadPass::write_index(const Attention& attention, Tensor keys) {
  ESTAFET_CHECK(keys.columns == attention.index.head_size);
  group_for(keys, keys.columns, Rows::kAll, /*extend=*/true).cells = plan_.cells(attention.layer, kIndexPart);
  launch();
}

void HeadPass::launch() {
  constexpr int kWarps = kRowThreads / kWarpSize;
  if (groups_ == 0) return;
  arguments_.token_of_row = rows_ == Rows::kAll ? Global<const int32_t>{} : plan_.output_rows();
  arguments_.positions = plan_.positions();
  arguments_.places = plan_.places();
  arguments_.tasks = int64_t{plan_.rows(rows_)} * arguments_.heads_per_row;
  queue_.launch(arguments_.head_size <= kUsualHead ? KernelId::kHeads : kLargeHeads,
                static_cast<int>(ceil_div<int64_t>(arguments_.tasks, kWarps)), 0, arguments_);
  arguments_ = {};
  groups_ = 0;
}

HeadGroup& HeadPass::group_for(Tensor heads, int head_size, Rows rows, bool extend) {
  ESTAFET_CHECK(heads.dtype == DType::kFloat32 && heads.rows == plan_.rows(rows));
  ESTAFET_CHECK(head_size <= kLargestHead && heads.columns % head_size == 0);
  if (rows != rows_ || head_size != arguments_.head_size) launch();
  const std::span gathered(arguments_.groups, groups_);
  if (extend && groups_ > 0) {
    HeadGroup& last = gathered.back();
    if (last.heads.data.address == heads.data && last.count * head_size == heads.columns && !last.cells.base) {
      return last;
    }
  }
  const auto is_apart = [&](const HeadGroup& group) { return lie_apart(group, head_size, heads); };
  if (groups_ == kMostHeadGroups || !std::ranges::all_of(gathered, is_apart)) launch();
  rows_ = rows;
  arguments_.head_size = head_size;
  arguments_.heads_per_row += heads.columns / head_size;
  return arguments_.groups[groups_++] = {.heads = matrix_of(heads), .count = heads.columns / head_size};
}

Global<const float> HeadPass::turns_of(const DeviceRope& rope, int lag) {
  Turns& turns = turns_[{&rope, lag}];
  if (!std::exchange(turns.current, true)) {
    const int tokens = plan_.rows(Rows::kAll);
    queue_.reserve(turns.memory, sizeof(float) * 2 * tokens * rope.pairs);
    RopeTableArguments arguments{rope.inverse_frequencies.as<const float>(),
                                 plan_.positions(),
                                 turns.memory.as<float>(),
                                 rope.pairs,
                                 rope.scale,
                                 lag};
    plan_.follow_rope_grid(arguments);
    queue_.launch(KernelId::kRopeTable, tokens, 0, arguments);
  }
  return turns.memory.as<const float>();
}

}  // namespace estafet::cuda
