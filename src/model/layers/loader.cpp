#include "model/layers/loader.h"

#include <utility>

namespace estafet {

Loader::Loader(Weights& weights, Backend& backend, std::string prefix)
    : weights_(weights), backend_(backend), prefix_(std::move(prefix)) {}

Loader Loader::under(const std::string& name) const { return {weights_, backend_, prefix_ + name + "."}; }

std::unique_ptr<Linear> Loader::linear(std::initializer_list<Projection> projections, int inputs, bool bias) const {
  return backend_.load_linear(sources(projections, inputs, bias));
}

std::unique_ptr<Linear> Loader::gated_linear(const Projection& gate, const Projection& up, int inputs,
                                             bool bias) const {
  LinearSource source = sources({gate, up}, inputs, bias);
  source.gated = true;
  return backend_.load_linear(source);
}

std::unique_ptr<Norm> Loader::norm(const std::string& name, int size, float epsilon) const {
  return backend_.load_norm(tensor(name, ".weight", {size}), epsilon);
}

LinearSource Loader::sources(std::initializer_list<Projection> projections, int inputs, bool bias) const {
  LinearSource source;
  for (const auto& [name, outputs, sensitive] : projections) {
    if (sensitive) source.sensitive.push_back(static_cast<int>(source.weights.size()));
    source.weights.push_back(tensor(name, ".weight", {outputs, inputs}));
    if (bias) source.biases.push_back(tensor(name, ".bias", {outputs}));
  }
  return source;
}

TensorSource Loader::tensor(const std::string& name, const char* kind, std::initializer_list<int64_t> shape) const {
  return weights_.tensor(prefix_ + name + kind, shape);
}

}  // namespace estafet
