#include "backend/hidden_ops.h"

#include <algorithm>
#include <cstring>

#include "backend/cache_parts.h"
#include "backend/cpu/context.h"

namespace estafet::cpu {
namespace {

class CpuHiddenOps final : public HiddenOps {
 public:
  explicit CpuHiddenOps(Context& context) : context_(context) {}

  Part cache_part(const HiddenPart& part) const override { return hidden_part(part, context_.machine.dtype); }

  void write(const HiddenPart& part, Tensor states) override {
    for_each_token(part, states, /*back=*/0, [&](const float* row, std::byte* cell) {
      if (context_.machine.dtype == DType::kFloat32) {
        std::memcpy(cell, row, states.row_bytes());
      } else {
        std::transform(row, row + part.size, reinterpret_cast<uint16_t*>(cell), float_to_bfloat16);
      }
    });
  }

  void read_previous(const HiddenPart& part, Tensor output) override {
    for_each_token(part, output, /*back=*/1, [&](float* row, const std::byte* cell) {
      if (cell == nullptr) {
        std::fill_n(row, part.size, 0.0F);
      } else if (context_.machine.dtype == DType::kFloat32) {
        std::memcpy(row, cell, output.row_bytes());
      } else {
        const auto* rounded = reinterpret_cast<const uint16_t*>(cell);
        std::transform(rounded, rounded + part.size, row, bfloat16_to_float);
      }
    });
  }

 private:
  // `move` gets each row, and the cell of the token `back` positions earlier, or null if there is none.
  template <typename Move>
  void for_each_token(const HiddenPart& part, Tensor tensor, int back, const Move& move) {
    const Step& step = context_.step;
    ESTAFET_CHECK(tensor.rows == count_of(step.tokens) && tensor.columns == part.size);
    const PartCells cells = context_.cache().cells(part.layer, kHiddenPart);
    context_.machine.pool.run(count_of(step.tile_runs), [&](int task, int /*thread*/) {
      const TokenRun& run = step.tile_runs[task];
      for (int token = 0; token < run.count; ++token) {
        const int position = run.position + token - back;
        move(tensor.row(run.row + token), position >= 0 ? cells.at(*run.entry, position, 0) : nullptr);
      }
    });
  }

  Context& context_;
};

}  // namespace

std::unique_ptr<HiddenOps> make_hidden_ops(Context& context) { return std::make_unique<CpuHiddenOps>(context); }

}  // namespace estafet::cpu
