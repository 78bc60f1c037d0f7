#pragma once

#include "cli/stack/model_files.h"
#include "cli/stack/serving_stack.h"

namespace estafet {

// The rest of start_serving_stack() for a model that gives vectors. `stack` has its backend, and nothing else yet.
ServingStack start_pooling_stack(const Flags& flags, const ModelFiles& files, ServeSettings settings,
                                 ServingStack stack, http::EventLoop& loop);

}  // namespace estafet
