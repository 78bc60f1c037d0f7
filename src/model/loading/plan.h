#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/loading/loader.h"

namespace estafet {

// How to load a layer, or a piece of one. `loader` is at the layer.
template <typename Piece>
using Plan = std::function<std::unique_ptr<Piece>(const Loader& loader, int layer)>;

// Whether each layer is among some.
using LayerSet = std::vector<bool>;

template <typename Piece>
Plan<Piece> by_layer(LayerSet chosen, Plan<Piece> if_chosen, Plan<Piece> otherwise) {
  return [chosen = std::move(chosen), if_chosen = std::move(if_chosen), otherwise = std::move(otherwise)](
             const Loader& loader, int layer) { return (chosen[layer] ? if_chosen : otherwise)(loader, layer); };
}

template <typename Piece>
Plan<Piece> by_layer(std::vector<Plan<Piece>> plans) {
  return [plans = std::move(plans)](const Loader& loader, int layer) { return plans[layer](loader, layer); };
}

// Plans Kind(loader, spec, layer), with the loader at the layer's module `name`.
template <typename Kind, typename Spec>
auto plan_under(std::string name, const Spec& spec) {
  return [name = std::move(name), spec](const Loader& loader, int layer) {
    return std::make_unique<Kind>(loader.under(name), spec, layer);
  };
}

}  // namespace estafet
