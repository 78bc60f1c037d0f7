#pragma once

#include <memory>

#include "api/api.h"
#include "api/metrics.h"
#include "backend/backend.h"
#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/model_files.h"
#include "cluster/local_workers.h"
#include "engine/engine.h"
#include "http/event_loop.h"
#include "model/model.h"
#include "model/pooling/pooling_model.h"

namespace estafet {

// The objects of one `estafet serve`. Each refers only to those above it.
struct ServingStack {
  std::unique_ptr<LocalWorkers> workers;  // or else the next four
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::unique_ptr<PoolingModel> pooling_model;  // in place of `model`
  LoadedDrafter drafting;
  std::vector<std::unique_ptr<messaging::EventPublisher>> publishers;
  std::unique_ptr<Metrics> metrics;
  std::unique_ptr<Engine> engine;
  std::unique_ptr<Api> api;
  int block_size = 0;  // which the model may have raised
};

// Picks the implementations, loads the model and starts the engine. Whatever can fail quickly is tried first.
ServingStack start_serving_stack(const Flags& flags, ServeSettings settings, http::EventLoop& loop);

// The rest of start_serving_stack() for a model that gives vectors. `stack` has its backend, and nothing else yet.
ServingStack start_pooling_stack(const Flags& flags, const ModelFiles& files, ServeSettings settings,
                                 ServingStack stack, http::EventLoop& loop);

}  // namespace estafet
