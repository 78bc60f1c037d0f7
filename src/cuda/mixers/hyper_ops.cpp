#include "cuda/kernels/mixers/hyper_arguments.h"
#include "cuda/mixers/mixers.h"

namespace estafet::cuda {
namespace {

static_assert(kMaxStrands <= kMostKernelStrands);

StrandArguments describe_strands(Tensor strands, Tensor single, Tensor weights) {
  const int count = strands.columns / single.columns;
  ESTAFET_CHECK(count <= kMaxStrands && weights.rows == strands.rows);
  return {.strands = float_matrix(strands, single.rows, count * single.columns),
          .single = matrix_of(single),
          .weights = matrix_of(weights),
          .count = count,
          .size = single.columns};
}

}  // namespace

void GpuHyperOps::weigh(const HyperForm& form, const Values& scales, const Values& biases, Tensor logits) {
  const bool mixes = logits.columns > form.strands;
  ESTAFET_CHECK(form.strands <= kMaxStrands);
  context_.launch(
      kWeighStrands, blocks_for_warps(logits.rows), kWeighSharedBytes,
      WeighStrandsArguments{.logits = float_matrix(logits, logits.rows, form.strands * (mixes ? form.strands + 2 : 1)),
                            .scales = counted_floats(scales, mixes ? 3 : 1),
                            .biases = counted_floats(biases, logits.columns),
                            .rows = logits.rows,
                            .strands = form.strands,
                            .mixes = mixes,
                            .rounds = form.rounds,
                            .epsilon = form.epsilon});
}

void GpuHyperOps::collapse(Tensor weights, Tensor strands, Tensor output) {
  const StrandArguments arguments = describe_strands(strands, output, weights);
  ESTAFET_CHECK(weights.columns == arguments.count);
  context_.launch(kCollapseStrands, blocks_for_columns(output.rows, output.columns), 0, arguments);
}

void GpuHyperOps::inject(Tensor result, Tensor gates, Tensor mixing, Tensor strands) {
  StrandArguments arguments = describe_strands(strands, result, gates);
  ESTAFET_CHECK(gates.columns == arguments.count);
  if (mixing.columns > 0) arguments.mixing = float_matrix(mixing, result.rows, arguments.count * arguments.count);
  context_.launch(kInjectStrands, blocks_for_columns(result.rows, result.columns), 0, arguments);
}

void GpuHyperOps::gate_by_agreement(Tensor value, Tensor queries, Tensor keys) {
  const StrandArguments arguments = describe_strands(keys, value, queries);
  ESTAFET_CHECK(queries.columns == keys.columns);
  context_.launch(kGateByAgreement, keys.rows * arguments.count, kNormSharedBytes, arguments);
}

void GpuHyperOps::repeat_tokens(TokenId origin, Tensor output) {
  context_.launch(kRepeatTokens, blocks_for_columns(1, output.rows), 0,
                  RepeatTokensArguments{float_matrix(output, context_.plan.rows(Rows::kAll), output.columns),
                                        context_.plan.tokens(), context_.sampler.last_samples(), output.rows,
                                        output.columns, origin});
}

void GpuHyperOps::hash_ngrams(std::span<const NgramHash> heads, Tensor recent, Tensor ids) {
  ESTAFET_CHECK(ids.dtype == DType::kInt32 && ids.rows == count_of(heads));
  context_.launch(kHashNgrams, blocks_for_columns(ids.rows, ids.columns), 0,
                  HashNgramsArguments{float_matrix(recent, ids.columns, recent.columns),
                                      context_.queue.upload(heads, CommandQueue::Upload::kSteady),
                                      {ids.row<int32_t>(0)},
                                      static_cast<int32_t>(ids.stride),
                                      ids.columns});
}

}  // namespace estafet::cuda
