#pragma once

#include <vector>

#include "cli/flags/flags.h"

namespace estafet {

// One of the models of `estafet up`.
struct UpModel {
  Flags flags;  // of up_flags(), checked as far as they can be without the model
  // Its --gpu-memory-utilization is for its own instances, and not for those of all models together.
  bool has_own_share = false;
  // Its --kv-transfer-config is the user's, and not one that `up` made.
  bool names_connector = false;
  // It embeds or scores, and so keeps no KV. Only its files tell.
  bool is_pooling = false;
};

// Those of `router` and of `serve`, with the numbers of instances, and --models.
FlagTable up_flags();

// The one model that `flags` name, or each of --models with its own flags laid over them. In each, --kv-transfer-mode
// and the connector in --kv-transfer-config agree. Throws an Error that names the flag.
std::vector<UpModel> read_up_models(const Flags& flags);

}  // namespace estafet
