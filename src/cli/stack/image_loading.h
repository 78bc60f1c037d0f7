#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/settings/serve_settings.h"
#include "cli/stack/model_files.h"
#include "images/processor.h"

// Whatever keeps a checkpoint's vision tower from running leaves its text model in service, and the log says why.
namespace estafet {

// What one copy of the tower will take, or 0 if none is to be loaded. Needs no weights.
int64_t vision_tower_bytes(const ModelFiles& files, const ServeSettings& settings);

// On a rank, after the text model. It gives the model its encoder and its tower's identity, if it can.
void load_image_encoder(const Flags& flags, const ServeSettings& settings, const ModelFiles& files, Backend& backend,
                        const Sharding& sharding, LoadedModel& loaded);

// In the head, before the cache is sized. Throws for a bad --mm-processor-kwargs.
std::optional<images::Processor> prepare_for_images(const Flags& flags, const ModelFiles& files, const ModelText& text,
                                                    ServeSettings& settings);

// Once the ranks have loaded. It completes the API's settings.
void settle_images(const Flags& flags, std::optional<images::Processor> processor, ServeSettings& settings);

}  // namespace estafet
