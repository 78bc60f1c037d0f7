#pragma once

#include <memory>
#include <optional>
#include <string>

#include "model/layers/attention/indexer.h"

namespace estafet {

struct LatentQuerySpec {
  int hidden_size = 0;
  int rank = 0;  // 0 if the queries come straight from the input
  int heads = 0;
  int head_size = 0;
  bool bias = false;  // of the projection into the low-rank vector
  std::string norm_name;
  NormForm norm;
};

// This rank's queries, made from a normalised low-rank vector, from which any indexer makes its queries too.
class LatentQueries {
 public:
  LatentQueries() = default;
  // `loader` is at the attention block.
  LatentQueries(const Loader& loader, const LatentQuerySpec& spec, Range own_heads);

  // The first half of the mixer's and of its indexer's. The result has what the next two take.
  Tensor run(Pass& pass, BlockInput input, const Rotation& rotation, const std::optional<Indexer>& indexer) const;
  Tensor queries_in(Tensor carried) const { return carried.slice_columns(0, columns_); }
  Tensor index_queries_in(Tensor carried) const { return carried.slice_columns(columns_, carried.columns - columns_); }

 private:
  int rank_ = 0;
  int columns_ = 0;
  std::unique_ptr<Linear> down_;  // these two are null without a rank
  std::unique_ptr<Norm> norm_;
  std::unique_ptr<Linear> up_;
};

}  // namespace estafet
