#include "backend/cpu/context.h"
#include "backend/expert_ops.h"

namespace estafet::cpu {

std::unique_ptr<ExpertOps> make_expert_ops(Context& /*context*/) { return std::make_unique<ExpertOps>(); }

}  // namespace estafet::cpu
