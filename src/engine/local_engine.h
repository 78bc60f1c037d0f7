#pragma once

#include <memory>

#include "engine/drafting/drafter.h"
#include "engine/engine.h"
#include "engine/observer.h"
#include "engine/options.h"
#include "model/model.h"
#include "net/transport.h"

namespace estafet {

// Allocates the model's cache and starts the engine's threads, which end with the engine. `transport` is given
// exactly when options.transfer is, and `drafter` when options.speculation is. The model, the observer and the drafter
// must outlive the engine.
std::unique_ptr<Engine> start_engine(Model& model, const EngineOptions& options, EngineObserver& observer,
                                     std::unique_ptr<Transport> transport = nullptr, Drafter* drafter = nullptr);

}  // namespace estafet
