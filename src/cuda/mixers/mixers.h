#pragma once

#include "backend/attention.h"
#include "backend/hyper_ops.h"
#include "backend/latent_ops.h"
#include "backend/recurrent_ops.h"
#include "cuda/kernels/mixers/recurrent_arguments.h"
#include "cuda/mixers/context.h"
#include "cuda/mixers/row_attention.h"
#include "cuda/mixers/row_selector.h"

namespace estafet::cuda {

class GpuLatentOps final : public LatentOps {
 public:
  GpuLatentOps(const MixerContext& context, RowAttentionPlanner& attention, RowSelector& selector)
      : context_(context), attention_(attention), selector_(selector) {}

  Part cache_part(const LatentPart& part) const override { return row_part(part, context_.format); }
  void write(const LatentPart& part, Tensor values) override;
  Part cache_part(const Pooling& pooling) const override { return state_part(pooling); }
  void pool(const Pooling& pooling, Tensor values, Tensor gates) override;
  void attend(const LatentAttention& attention, Rows rows, Tensor queries, Tensor output) override;
  void project_heads(std::span<const std::unique_ptr<Linear>> matrices, Tensor input, Tensor output) override;
  void select(const LatentPart& keys, Rows rows, Tensor queries, Tensor weights, Tensor selection) override;
  void center_and_normalize(const Norm& norm, const Values& biases, Tensor values) override;

 private:
  RowEncoding encoding() const { return context_.format.float8 ? RowEncoding::kPlainFloat8 : RowEncoding::kPlain; }
  CellGrid cells_of(const LatentPart& part) const { return context_.plan.cells(part.layer, part.name); }

  MixerContext context_;
  RowAttentionPlanner& attention_;
  RowSelector& selector_;
  Allocation finished_;  // pooled rows
};

class GpuSparseOps final : public SparseOps {
 public:
  GpuSparseOps(const MixerContext& context, RowAttentionPlanner& attention, RowSelector& selector)
      : context_(context), attention_(attention), selector_(selector) {}

  void write_index(const Attention& attention, Tensor index_keys) override {
    context_.heads.write_index(attention, index_keys);
  }
  void attend(const Attention& attention, Rows rows, Tensor index_queries, Tensor queries, Tensor output) override;
  void attend_groups(const Attention& attention, Rows rows, Tensor selection, int group_size, Tensor queries,
                     Tensor output) override;

 private:
  void attend_list(const Attention& attention, Rows rows, const RowListForm& form, Tensor selection, Tensor queries,
                   Tensor output);

  MixerContext context_;
  RowAttentionPlanner& attention_;
  RowSelector& selector_;
  Allocation blocks_;  // that the index queries picked
};

class GpuRecurrentOps final : public RecurrentOps {
 public:
  explicit GpuRecurrentOps(const MixerContext& context) : context_(context) {}

  void convolve(const Convolution& convolution, const Values& taps, const Values* bias, Tensor input,
                Tensor output) override;
  void delta_rule(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input, Tensor strengths,
                  Tensor output) override;
  void scan(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input, const Values& skips,
            Tensor output) override;
  void gate(GateKind kind, Tensor gates, Tensor values) override;

 private:
  RecurArguments describe(const Recurrence& recurrence, const Decay& decay, const RecurrenceInput& input,
                          Tensor output) const;
  void launch(const RecurArguments& arguments) const;

  MixerContext context_;
};

class GpuHyperOps final : public HyperOps {
 public:
  explicit GpuHyperOps(const MixerContext& context) : context_(context) {}

  void weigh(const HyperForm& form, const Values& scales, const Values& biases, Tensor logits) override;
  void collapse(Tensor weights, Tensor strands, Tensor output) override;
  void inject(Tensor result, Tensor gates, Tensor mixing, Tensor strands) override;
  void gate_by_agreement(Tensor value, Tensor queries, Tensor keys) override;
  void repeat_tokens(TokenId origin, Tensor output) override;
  void hash_ngrams(std::span<const NgramHash> heads, Tensor recent, Tensor ids) override;

 private:
  MixerContext context_;
};

// The operations that mix tokens or strands, other than dense attention.
struct Mixers {
  explicit Mixers(const MixerContext& context)
      : attention(context),
        selector(context),
        latent(context, attention, selector),
        sparse(context, attention, selector),
        recurrent(context),
        hyper(context) {}

  // For a step with so many activations in one of these layers. A buffer may be a quarter over.
  static int64_t working_bytes(int64_t values) {
    if (values == 0) return 0;
    return (values * int64_t{sizeof(float)} + RowAttentionPlanner::kMostPartialBytes + RowSelector::kMostScoreBytes) *
           5 / 4;
  }

  void start_step() {
    attention.start_step();
    selector.start_step();
  }

  RowAttentionPlanner attention;
  RowSelector selector;
  GpuLatentOps latent;
  GpuSparseOps sparse;
  GpuRecurrentOps recurrent;
  GpuHyperOps hyper;
};

}  // namespace estafet::cuda
