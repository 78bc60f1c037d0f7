#pragma once

#include "backend/attention.h"
#include "cuda/mixers/row_attention.h"
#include "cuda/mixers/row_selector.h"

namespace estafet::cuda {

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

}  // namespace estafet::cuda
