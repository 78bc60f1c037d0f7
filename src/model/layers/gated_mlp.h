#pragma once

#include <memory>

#include "backend/backend.h"
#include "model/decoder_spec.h"
#include "model/layers/loader.h"

namespace estafet {

// down(silu(gate(x)) * up(x)), where x is the normed residual.
class GatedMlp {
 public:
  // `loader` is at the layer.
  GatedMlp(const Loader& loader, const DecoderSpec& spec);

  void add(Backend& backend, Tensor residual) const;

 private:
  int size_;
  std::unique_ptr<Norm> input_norm_;
  std::unique_ptr<Linear> gate_and_up_;
  std::unique_ptr<Linear> down_;
};

}  // namespace estafet
