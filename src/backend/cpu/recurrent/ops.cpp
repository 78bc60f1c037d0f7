#include "backend/cpu/context.h"
#include "backend/recurrent_ops.h"

namespace estafet::cpu {

std::unique_ptr<RecurrentOps> make_recurrent_ops(Context& /*context*/) { return std::make_unique<RecurrentOps>(); }

}  // namespace estafet::cpu
