#include <algorithm>
#include <vector>

#include "backend/cpu/host_cache.h"
#include "backend/cpu/host_values.h"
#include "backend/cpu/latent/operations.h"
#include "backend/cpu/latent/rows.h"
#include "backend/cpu/rotation.h"
#include "base/error.h"

// Tokens join a row one by one, so the state is a running softmax and does not grow with the ratio. A cell has strips
// of columns, and a strip has a pool for each row that is under way. Overlapping rows take the two in turns.

namespace estafet::cpu::latent {
namespace {

constexpr int kPoolFloats = sizeof(RunningPool) / sizeof(float);

int strips_of(const Pooling& pooling) { return ceil_div(pooling.part.size, kPooledColumns); }

struct Pooler {
  const RowKernels& kernels;
  const Pooling& pooling;
  Tensor values;
  Tensor gates;
  Tensor finished;  // only the rows of a group's last token are written
  const float* biases = gates.columns > 0 ? floats_of(*pooling.biases).data() : nullptr;

  void take_token(int row, int position, int strip, RunningPool* pools) const {
    const int spans = pooling.spans();
    const int group = position / pooling.part.tokens_per_row;
    const int place = position % pooling.part.tokens_per_row;
    const int first = strip * kPooledColumns;
    const int count = std::min(kPooledColumns, pooling.part.size - first);
    for (int span = 0; span < spans; ++span) {
      const int column = span * pooling.part.size + first;
      PooledToken token{
          .values = values.row(row) + column, .count = count, .first = position == 0 || (span == 0 && place == 0)};
      if (biases != nullptr) {
        token.gates = gates.row(row) + column;
        token.biases = biases + int64_t{place} * gates.columns + column;
      }
      kernels.add_to_pool(token, pools[(group + spans - 1 - span) % spans]);
    }
    if (place + 1 < pooling.part.tokens_per_row) return;
    const RunningPool& done = pools[group % spans];
    float* result = finished.row(row) + first;
    for (int i = 0; i < count; ++i) result[i] = done.sums[i] / done.totals[i];
  }
};

void rotate_finished(Context& context, const Pooling& pooling, Tensor finished) {
  const auto* rope = static_cast<const RopeFrequencies*>(pooling.rotation.rope);
  const int ratio = pooling.part.tokens_per_row;
  for_each_row(context.machine.pool, finished.rows, finished.columns, [&](int row) {
    const int tokens = context.step.positions[row] + 1;
    if (tokens % ratio != 0) return;
    std::vector<float> turns(rope != nullptr ? 2 * rope->inverse_frequencies.size() : 0);
    if (rope != nullptr) rope->tabulate(tokens - ratio, turns.data());
    rotate_head(context.machine.kernels(), pooling.rotation, turns.data(), finished.row(row));
  });
}

}  // namespace

void pool(Context& context, const RowKernels& kernels, const Pooling& pooling, Tensor values, Tensor gates) {
  const int size = pooling.part.size;
  ESTAFET_CHECK(values.rows == count_of(context.step.tokens) && values.columns == pooling.spans() * size);
  ESTAFET_CHECK(gates.columns == (pooling.biases != nullptr ? values.columns : 0) &&
                pooling.rotation.head_size == size);
  const PartCells cells = context.cache().cells(pooling.part.layer, state_part(pooling).name);
  const Tensor finished{context.scratch.reserve<float>(int64_t{values.rows} * size), DType::kFloat32, values.rows, size,
                        size};
  const Pooler pooler{kernels, pooling, values, gates, finished};
  const std::vector<TokenRun>& runs = context.step.runs;
  const int strip_floats = pooling.spans() * kPoolFloats;
  context.machine.pool.run(strips_of(pooling) * count_of(runs), [&](int task, int /*thread*/) {
    const TokenRun& run = runs[task % count_of(runs)];
    const int strip = task / count_of(runs);
    advance_state(cells, run, 0, {strip * strip_floats, (strip + 1) * strip_floats}, [&](float* state, Range rows) {
      for (int row = rows.begin; row < rows.end; ++row) {
        pooler.take_token(row, context.step.positions[row], strip, reinterpret_cast<RunningPool*>(state));
      }
    });
  });
  rotate_finished(context, pooling, finished);
  write_rows(context, pooling.part, finished);
}

}  // namespace estafet::cpu::latent
