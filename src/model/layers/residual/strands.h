#pragma once

#include <memory>

#include "model/layers/layer.h"

namespace estafet {

// A residual of several strands, as hyper-connections have. Behind them come the columns in which layers leave values
// for later use, which so cross pipeline stages and narrow to the output rows with the strands.
struct Strands {
  int count = 0;
  int size = 0;
  bool mixing = false;        // each block also mixes the strands among themselves
  int selection_columns = 0;  // for Pass::shared_selection()

  int width() const { return count * size; }
  int weight_columns() const { return count * (mixing ? 2 + count : 2); }
  int columns() const { return width() + weight_columns() + selection_columns; }

  Tensor all(Tensor residual) const { return residual.slice_columns(0, width()); }
  Tensor one(Tensor residual, int strand) const { return residual.slice_columns(strand * size, size); }
  // As HyperOps::weigh() leaves them.
  Tensor weights(Tensor residual) const { return residual.slice_columns(width(), weight_columns()); }
  Tensor gates(Tensor residual) const { return residual.slice_columns(width() + count, count); }
  Tensor selection(Tensor residual) const {
    return residual.slice_columns(width() + weight_columns(), selection_columns).viewed_as(DType::kInt32);
  }
};

// Makes one vector of the strands. Before a block, it also leaves the weights with which the block's result joins them.
class Connection {
 public:
  virtual ~Connection() = default;

  virtual Tensor read(Pass& pass, Tensor residual) const = 0;
};

enum class Reader : uint8_t { kBlock, kHead };

// `strands` may be any tensor that starts with the strands.
Tensor mean_of_strands(Pass& pass, const Strands& shape, Tensor strands);
std::unique_ptr<Connection> make_mean_connection(const Strands& strands);

struct StrandBranch {
  std::unique_ptr<Connection> connection;
  std::unique_ptr<Norm> norm;  // of the block's input; it may be null
};

std::unique_ptr<Layer> make_strand_layer(const Strands& strands, StrandBranch mixer_branch,
                                         StrandBranch feed_forward_branch, Blocks blocks);

}  // namespace estafet
