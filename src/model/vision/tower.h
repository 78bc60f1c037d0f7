#pragma once

#include <memory>
#include <string>

#include "checkpoint/vision_config.h"
#include "checkpoint/weights.h"
#include "model/vision/image_encoder.h"

namespace estafet {

class Backend;

struct LoadedTower {
  std::unique_ptr<ImageEncoder> encoder;
  std::string identity;  // a digest, in hex, of its weights and settings
};

// Throws an Error that names a tensor that is missing or misshapen, or what no device runs. Reads no values.
void check_tower(const VisionConfig& config, Weights& weights);

// For a stage that starts at the text model's `first_layer`. Nothing else may have read `weights`, since their digest
// is of all that was read. `backend` must outlive the encoder.
LoadedTower load_tower(const VisionConfig& config, Weights& weights, Backend& backend, int first_layer);

}  // namespace estafet
