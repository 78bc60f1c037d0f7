#include "backend/cpu/context.h"
#include "backend/sparse_ops.h"

namespace estafet::cpu {

std::unique_ptr<SparseOps> make_sparse_ops(Context& /*context*/) { return std::make_unique<SparseOps>(); }

}  // namespace estafet::cpu
