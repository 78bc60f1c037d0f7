#pragma once

#include <optional>

#include "cli/stack/device.h"
#include "cli/stack/model_files.h"

// Where the served model's weights go: all to the device, or on a GPU some mixtures' experts to the host.
namespace estafet {

// By --cpu-offload-gb, or else only if the model would not fit. Ranks on equal GPUs all come to the same choice.
ExpertPlacement choose_expert_placement(const Flags& flags, const ModelFiles& files, const ServeSettings& settings);

// Throws kTooLarge unless this host's ranks have the memory now. It logs any experts that stay on the host.
void check_model_fits(const Flags& flags, const ModelFiles& files, const ServeSettings& settings,
                      ExpertPlacement placement);

// The bytes of what is loaded beside a model's own weights.
struct AttachedWeights {
  int64_t tower = 0;
  int64_t drafting_head = 0;

  int64_t bytes() const { return tower + drafting_head; }
};

// Throws kTooLarge unless the device has the memory now. `stored` has the quantisation of the checkpoint, which gives
// the size of a parameter unless `known_bytes` does.
void check_weights_fit(int64_t parameters, const CpuOptions& stored, const ServeSettings& settings,
                       std::optional<double> known_bytes = std::nullopt, AttachedWeights attached = {});

}  // namespace estafet
