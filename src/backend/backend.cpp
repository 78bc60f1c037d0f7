#include "backend/backend.h"

#include "base/error.h"

namespace estafet {
namespace {

// The survey of a config refuses such a model long before this.
[[noreturn]] void refuse_operations(const Backend& backend, std::string_view what) {
  fail(ErrorKind::kUnsupported, "--device {} has no operations for {}", backend.capabilities().device, what);
}

}  // namespace

std::unique_ptr<Norm> Backend::load_layer_norm(const TensorSource& /*weight*/, const TensorSource* /*biases*/,
                                               const NormForm& /*form*/) {
  refuse_operations(*this, "LayerNorm");
}

void Backend::softcap(float /*cap*/, Tensor /*values*/) { refuse_operations(*this, "softcapping"); }
void Backend::multiply(Tensor /*factors*/, Tensor /*values*/) { refuse_operations(*this, "per-layer embeddings"); }
void Backend::add_positions(const Values& /*table*/, Tensor /*hidden*/) {
  refuse_operations(*this, "learned positions");
}

ExpertOps& Backend::experts() const { refuse_operations(*this, "experts"); }
LatentOps& Backend::latent() const { refuse_operations(*this, "latent attention"); }
RecurrentOps& Backend::recurrent() const { refuse_operations(*this, "recurrent layers"); }
SparseOps& Backend::sparse() const { refuse_operations(*this, "sparse attention"); }
HyperOps& Backend::hyper() const { refuse_operations(*this, "hyper-connections"); }
HiddenOps& Backend::hidden() const { refuse_operations(*this, "a drafter's hidden states"); }
EncoderOps& Backend::encoder() const { refuse_operations(*this, "encoders"); }
CollectiveOps& Backend::collectives() const { refuse_operations(*this, "a model that is divided among ranks"); }
std::span<const TokenId> Backend::step_tokens() { refuse_operations(*this, "token ids on the host"); }

void Backend::look_up(const Linear& /*table*/, Range /*held*/, Tensor /*ids*/, Tensor /*output*/) {
  refuse_operations(*this, "n-gram embeddings");
}

void Backend::rotate_and_write_cache(const Attention& attention, const Rotation& of_queries, Tensor queries,
                                     const Rotation& of_keys, Tensor keys, Tensor values) {
  rotate(of_queries, queries);
  rotate(of_keys, keys);
  write_cache(attention, keys, values);
}

}  // namespace estafet
