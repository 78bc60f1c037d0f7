#include "backend/cpu/linear/adapters.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

// A multiple of what the kernel takes at once, on every instruction set.
constexpr int kAdapterTaskRows = 12;

int sums_of(const PackedLinear& linear) {
  int sums = 0;
  for (const PackedMatrix& part : linear.parts) sums += (part.gated ? 2 : 1) * part.outputs;
  return sums;
}

int64_t thin_panel_bytes(const TensorSource& matrix, DType dtype) {
  return round_up<int64_t>(matrix.columns, 2) * kPanelColumns * static_cast<int64_t>(size_of(dtype));
}

int64_t thin_matrix_bytes(const TensorSource& matrix, DType dtype) {
  return ceil_div<int64_t>(matrix.rows, kPanelColumns) * thin_panel_bytes(matrix, dtype);
}

// `panels` is zero.
template <typename Element>
void pack_thin_matrix(const TensorSource& matrix, const std::vector<Element>& values, int64_t panel_bytes,
                      std::byte* panels) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    std::byte* panel = panels + row / kPanelColumns * panel_bytes;
    for (int64_t term = 0; term < matrix.columns; ++term) {
      std::memcpy(panel + panel_offset<Element>(term, row % kPanelColumns), &values[row * matrix.columns + term],
                  sizeof(Element));
    }
  }
}

}  // namespace

Adapters::Adapters(Machine& machine)
    : machine_(machine),
      multiply_(low_rank_kernel(machine.instructions.width, machine.dtype)),
      scratch_by_thread_(machine.pool.size()) {}

std::unique_ptr<LoadedAdapter> Adapters::load(std::span<const LinearUpdates> linears) {
  const DType dtype = machine_.dtype;
  int64_t bytes = 0;
  for (const LinearUpdates& linear : linears) {
    for (const auto& [first, down, up] : linear.updates) {
      bytes += thin_matrix_bytes(down, dtype) + thin_matrix_bytes(up, dtype);
    }
  }
  auto packed = std::make_unique<Packed>();
  packed->memory = MappedMemory(bytes);
  machine_.topology.spread({packed->memory.data(), packed->memory.size()});

  std::vector<std::pair<const TensorSource*, std::byte*>> matrices;
  std::byte* next = packed->memory.data();
  const auto place = [&](const TensorSource& matrix) {
    return matrices.emplace_back(&matrix, std::exchange(next, next + thin_matrix_bytes(matrix, dtype))).second;
  };
  for (const auto& [linear, updates] : linears) {
    if (updates.empty()) continue;
    const auto& weights = static_cast<const PackedLinear&>(*linear);
    std::vector<Update>& own = packed->updates[linear];
    int covered = 0;
    for (const auto& [first, down, up] : updates) {
      ESTAFET_CHECK(first >= covered && down.rows == up.columns && down.columns == weights.parts.front().inputs);
      if (first > covered) own.push_back({{covered, first}});
      covered = first + static_cast<int>(up.rows);
      own.push_back({{first, covered}, static_cast<int>(down.rows), place(down), place(up)});
    }
    ESTAFET_CHECK(covered <= sums_of(weights));
    if (covered < sums_of(weights)) own.push_back({{covered, sums_of(weights)}});
  }
  machine_.pool.run(count_of(matrices), [&](int index, int /*thread*/) {
    const TensorSource& matrix = *matrices[index].first;
    const int64_t panel_bytes = thin_panel_bytes(matrix, dtype);
    if (dtype == DType::kFloat32) {
      pack_thin_matrix(matrix, read_as_float32(matrix, 0, matrix.rows), panel_bytes, matrices[index].second);
    } else {
      pack_thin_matrix(matrix, read_as_bfloat16(matrix, 0, matrix.rows), panel_bytes, matrices[index].second);
    }
  });
  return packed;
}

void Adapters::start_step(const Step& step) {
  step_rows_ = count_of(step.tokens);
  group_rows(step.runs, of_all_rows_);
  group_rows(step.output_runs, of_outputs_);
}

void Adapters::end_step() {
  of_all_rows_.clear();
  of_outputs_.clear();
}

void Adapters::group_rows(std::span<const TokenRun> runs, std::vector<Group>& groups) {
  groups.clear();
  for (const TokenRun& run : runs) {
    const auto* adapter = static_cast<const Packed*>(run.entry->adapter);
    if (adapter == nullptr) continue;
    auto group = std::ranges::find(groups, adapter, &Group::adapter);
    if (group == groups.end()) group = groups.insert(group, {adapter});
    for (int row = run.row; row < run.row + run.count; ++row) group->rows.push_back(row);
  }
}

const float* const* Adapters::addends(const PackedLinear& linear, const NormWeights* norm, Tensor input) {
  tasks_.clear();
  int rows = 0;
  for (const Group& group : input.rows == step_rows_ ? of_all_rows_ : of_outputs_) {
    const auto found = group.adapter->updates.find(&linear);
    if (found == group.adapter->updates.end()) continue;
    ESTAFET_CHECK(group.rows.back() < input.rows);
    for (int first = 0; first < count_of(group.rows); first += kAdapterTaskRows) {
      const auto some = std::span(group.rows).subspan(first, std::min(kAdapterTaskRows, count_of(group.rows) - first));
      for (const Update& update : found->second) tasks_.push_back({&update, some, rows});
      rows += count_of(some);
    }
  }
  if (tasks_.empty()) return nullptr;

  const int64_t stride = padded_stride(sums_of(linear));
  const Tensor addends{addends_.reserve<float>(rows * stride), DType::kFloat32, rows, sums_of(linear), stride};
  addends_by_row_.assign(input.rows, nullptr);
  for (const Task& task : tasks_) {
    for (int next = task.first_addend; const int row : task.rows) addends_by_row_[row] = addends.row(next++);
  }
  machine_.pool.run(count_of(tasks_), [&](int task, int thread) {
    run_task(tasks_[task], norm, input, addends, scratch_by_thread_[thread]);
  });
  return addends_by_row_.data();
}

// Both products are in one task, so no thread waits between them.
void Adapters::run_task(const Task& task, const NormWeights* norm, Tensor input, Tensor addends,
                        Scratch& scratch) const {
  const auto& [sums, rank, down, up] = *task.update;
  const int rows = count_of(task.rows);
  const Tensor output = addends.slice_rows(task.first_addend, rows).slice_columns(sums.begin, sums.size());
  if (rank == 0) {
    for (int row = 0; row < rows; ++row) std::fill_n(output.row(row), output.columns, 0.0F);
    return;
  }
  const int terms = round_up(input.columns, 2);
  const int even_rank = round_up(rank, 2);
  const int64_t stride = padded_stride(terms);
  auto* const gathered = scratch.reserve<float>(rows * (stride + even_rank));
  float* const reduced = gathered + rows * stride;
  for (int row = 0; row < rows; ++row) {
    float* const own = gathered + row * stride;
    own[terms - 1] = 0;
    if (norm != nullptr) {
      norm->apply(machine_.kernels(), input.row(task.rows[row]), own);
    } else {
      std::copy_n(input.row(task.rows[row]), input.columns, own);
    }
  }
  multiply_({gathered, stride, rows, down, terms, reduced, even_rank, even_rank});
  multiply_({reduced, even_rank, rows, up, even_rank, output.row(0), output.stride, output.columns});
}

}  // namespace estafet::cpu
