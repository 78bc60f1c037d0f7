#include "model/layers/gated_mlp.h"

#include "model/layers/slots.h"

namespace estafet {

GatedMlp::GatedMlp(const Loader& loader, const DecoderSpec& spec)
    : size_(spec.mlp_size), input_norm_(loader.norm("post_attention_layernorm", spec.hidden_size, spec.norm_epsilon)) {
  const Loader own = loader.under("mlp");
  gate_and_up_ = own.gated_linear({"gate_proj", size_}, {"up_proj", size_}, spec.hidden_size, spec.mlp_bias);
  down_ = own.linear({{"down_proj", spec.hidden_size}}, size_, spec.mlp_bias);
}

void GatedMlp::add(Backend& backend, Tensor residual) const {
  const Tensor gated = backend.buffer(kMlpSlot, residual.rows, size_);
  backend.linear(*gate_and_up_, residual, gated, {.input_norm = input_norm_.get()});
  backend.linear(*down_, gated, residual, {.accumulate = true});
}

}  // namespace estafet
