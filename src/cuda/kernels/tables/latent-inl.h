#pragma once

#include "cuda/kernels/mixers/cached_rows-inl.h"
#include "cuda/kernels/mixers/row_attention-inl.h"
#include "cuda/kernels/mixers/selection-inl.h"
#include "cuda/kernels/table.h"

namespace estafet::cuda {

const KernelTable kLatentKernels([] {
  add_kernel<WriteRows>(kWriteRows);
  add_kernel<FinishPools>(kFinishPools);
  add_kernel<SavePools>(kSavePools);
  add_kernel<CenterRows>(kCenterRows);
  add_kernel<CopyHeadEnds>(kCopyHeadEnds);
  add_kernel<PackIndexQueries>(kPackIndexQueries);
  add_kernels<ScoreRows, kIndexHeadSizes.size()>(kScoreRows);
  add_kernel<KeepBest>(kKeepBest);
  add_kernels<RowAttention, kRowAttentionTiles.size()>(kRowAttention);
  add_kernel<FoldRowSpans>(kFoldRowSpans);
});

}  // namespace estafet::cuda
