#pragma once

#include <memory>

#include "backend/hyper_ops.h"
#include "model/layers/layer.h"

namespace estafet {

// A residual of several strands, as hyper-connections have. A row is the strands, then the weights with which a block's
// result joins them, then any shared selection. Being in the row, the last two cross pipeline stages and narrow to the
// output rows with the strands.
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

// The mean of the strands.
std::unique_ptr<Connection> make_mean_connection(const Strands& strands);

// Manifold-constrained hyper-connections: each token weighs and mixes the strands by a projection of them all.
struct HyperSpec {
  Strands strands;
  HyperForm form;
  NormForm norm;
};

Plan<Layer> plan_hyper_layer(const HyperSpec& spec, const BlockPlans& plans);
// `loader` is at the text model.
std::unique_ptr<Connection> load_hyper_head(const Loader& loader, const HyperSpec& spec);

// Gated connections: a block reads the mean of the normalised strands, after a low-rank projection of them has gated
// each element. Every rank does all of it.
struct GatedConnectionSpec {
  Strands strands;
  int rank = 0;
  NormForm norm;
};

Plan<Layer> plan_gated_layer(const GatedConnectionSpec& spec, const BlockPlans& plans);
// `loader` is at the text model.
std::unique_ptr<Connection> load_gated_head(const Loader& loader, const GatedConnectionSpec& spec);

}  // namespace estafet
