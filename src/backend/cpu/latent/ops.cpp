#include "backend/cpu/context.h"
#include "backend/latent_ops.h"

namespace estafet::cpu {

std::unique_ptr<LatentOps> make_latent_ops(Context& /*context*/) { return std::make_unique<LatentOps>(); }

}  // namespace estafet::cpu
