#pragma once

#include <functional>
#include <string>

#include "backend/attention.h"
#include "base/dtype.h"

namespace estafet {

// What a kind of device needs and how large a layer it takes. It is known before a backend is made, so a model is
// refused before its download.
struct Capabilities {
  std::string device;  // as --device names it

  // The groups of operations that it has.
  bool experts = false;
  bool latent = false;
  bool recurrent = false;
  bool sparse = false;
  bool hyper_connections = false;
  bool collectives = false;

  // The mechanisms that only some dense layers have. A device without one never meets its fields or calls.
  bool sinks = false;              // Attention::sinks
  bool softcapping = false;        // Attention::softcap and Backend::softcap()
  bool chunked_attention = false;  // Attention::chunked
  bool temperature = false;        // Rotation::temperature
  bool layer_norm = false;         // Backend::load_layer_norm()
  bool learned_positions = false;  // Backend::add_positions()
  bool layer_embeddings = false;   // Backend::multiply()

  DType product_input = DType::kFloat32;  // of the buffers that only feed a product
  int logit_rows = 32;                    // the most rows in one call of Backend::sample(), which bounds their memory
  bool asynchronous = false;              // operations return before they have run, so steps are worth overlapping
  // The most elements that its kernels take, or 0 for no limit.
  int most_latent_elements = 0;        // of a cached row
  int most_latent_value_elements = 0;  // of the part of that row which is its value
  int most_index_elements = 0;         // of a head of an indexer, or of attention over the blocks that it picks
  int most_state_key_elements = 0;     // of a recurrence's key
  // What it cannot run of an attention layer, such as "attention heads of 80 elements". Empty if it runs the layer.
  std::function<std::string(const Attention&)> attention_refusal;
};

}  // namespace estafet
