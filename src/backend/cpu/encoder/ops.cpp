#include <algorithm>

#include "backend/cpu/context.h"
#include "backend/cpu/elementwise.h"
#include "backend/cpu/encoder/segment_attention.h"
#include "backend/cpu/host_values.h"
#include "backend/encoder_ops.h"

namespace estafet::cpu {
namespace {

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
