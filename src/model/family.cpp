#include "model/family.h"

#include <utility>

#include "model/layers/residual/residual_layer.h"

namespace estafet {

Blueprint pre_norm_decoder(const DecoderSpec& spec, const BlockPlans& plans, float branch_scale) {
  const auto load_layer = [=](const Loader& loader, int layer) {
    Blocks blocks = plans.load(loader, layer);
    loader.record(branch_scale);
    const auto branch = [&](const char* name) {
      return ResidualBranch{.input_norm = loader.norm(name, spec.hidden_size, spec.norm), .scale = branch_scale};
    };
    return make_residual_layer(branch("input_layernorm"), branch("post_attention_layernorm"), std::move(blocks));
  };
  return {spec, load_layer};
}

Blueprint decoder_with_norms(const DecoderSpec& spec, const BlockPlans& plans, const NormNames& names) {
  const auto load_layer = [=](const Loader& loader, int layer) {
    const auto norm = [&](std::string_view name) {
      return name.empty() ? nullptr : loader.norm(name, spec.hidden_size, spec.norm);
    };
    ResidualBranch first{norm(names.before_mixer), norm(names.after_mixer)};
    ResidualBranch second{norm(names.before_feed_forward), norm(names.after_feed_forward)};
    return make_residual_layer(std::move(first), std::move(second), plans.load(loader, layer));
  };
  return {spec, load_layer};
}

}  // namespace estafet
