#pragma once

#include <memory>
#include <string>

#include "model/layers/layer.h"

namespace estafet {

// A linear layer whose input and output are whole on every rank. Each rank computes its share of the outputs.
class Projection {
 public:
  Projection() = default;
  Projection(const Loader& loader, const std::string& name, int outputs, int inputs, bool bias = false)
      : Projection(loader, loader.sources({loader.own_rows(name, outputs)}, inputs, bias)) {}
  // `source` has this rank's share.
  Projection(const Loader& loader, const LinearSource& source) : linear_(loader.linear(source)) {}

  void run(Pass& pass, BlockInput input, BlockOutput output) const {
    pass.backend().linear(*linear_, input.values, pass.ranks().own_columns(output.values),
                          {input.norm, output.accumulate});
    pass.ranks().gather_columns(output.values);
  }

  // For an input of which each rank has filled in only its own columns.
  void gather_and_run(Pass& pass, Tensor input, BlockOutput output) const {
    pass.ranks().gather_columns(input);
    run(pass, {input}, output);
  }

 private:
  std::unique_ptr<Linear> linear_;
};

}  // namespace estafet
