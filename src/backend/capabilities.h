#pragma once

#include <string>

#include "base/dtype.h"

namespace estafet {

// What a kind of device needs and how large a layer it takes. It is known before a backend is made, so a model is
// refused before its download.
struct Capabilities {
  std::string device;  // as --device names it

  DType product_input = DType::kFloat32;  // of the buffers that only feed a product
  int logit_rows = 32;                    // the most rows in one call of Backend::sample(), which bounds their memory
  bool asynchronous = false;              // operations return before they have run, so steps are worth overlapping
  // The most elements that its kernels take, or 0 for no limit.
  int most_latent_elements = 0;        // of a cached row
  int most_latent_value_elements = 0;  // of the part of that row which is its value
  int most_index_elements = 0;         // of a head of an indexer, or of attention over the blocks that it picks
  int most_state_key_elements = 0;     // of a recurrence's key
};

}  // namespace estafet
