#include "model/layers/feed_forward/summed_blocks.h"

#include <array>
#include <utility>

#include "base/error.h"

namespace estafet {
namespace {

class SummedBlocks final : public FeedForward {
 public:
  SummedBlocks(NormedBlock first, NormedBlock second) : blocks_{std::move(first), std::move(second)} {}

  void run(Pass& pass, BlockInput input, BlockOutput output) const override {
    ESTAFET_CHECK(input.norm == nullptr);
    const Tensor result = pass.buffer(output.values.rows, output.values.columns);
    for (const auto& [input_norm, block, output_norm] : blocks_) {
      block->run(pass, {input.values, input_norm.get()}, {result});
      pass.backend().normalize(*output_norm, result, output.values, output.accumulate);
      output.accumulate = true;
    }
  }

 private:
  std::array<NormedBlock, 2> blocks_;
};

}  // namespace

std::unique_ptr<FeedForward> make_summed_blocks(NormedBlock first, NormedBlock second) {
  return std::make_unique<SummedBlocks>(std::move(first), std::move(second));
}

}  // namespace estafet
