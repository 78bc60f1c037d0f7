#pragma once

#include <memory>

#include "model/model.h"
#include "model/pooling/head.h"
#include "model/pooling/plan.h"
#include "model/pooling/pooling_model.h"

namespace estafet {

// Any family's decoder as an embedder or a classifier. Its cache holds only the inputs of one run.
std::unique_ptr<PoolingModel> make_pooled_decoder(std::unique_ptr<Model> decoder, int hidden_size, int block_size,
                                                  PoolingType type, PoolingHead head, Backend& backend);

}  // namespace estafet
