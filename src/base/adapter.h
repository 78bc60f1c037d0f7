#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace estafet {

// A projection of a model that an adapter may change. Its name is its layer's number and its path in the layer, such
// as "3.self_attn.q_proj".
struct AdaptableModule {
  std::string name;
  int outputs = 0;
  int inputs = 0;
};

// Adds up * down to a module's matrix. Both are row-major, in the adapter's dtype.
struct ModuleUpdate {
  std::string module;
  int rank = 0;
  std::string down;  // rank x inputs
  std::string up;    // outputs x rank, already scaled
};

// A LoRA adapter in host memory, which is known to fit the served model. Requests share it and keep it alive, so it
// can be unloaded or replaced under them.
struct Adapter {
  // These two are only for reports.
  std::string name;
  int64_t number = 0;

  std::string digest;  // of its modules and their values, in hex. It is the same on every device
  DType dtype = DType::kBFloat16;
  std::vector<ModuleUpdate> updates;
};

// The cache salt for KV that was computed with an adapter. No client's salt can equal it, since the byte 0xff never
// occurs in UTF-8.
inline std::string salt_with_adapter(std::string_view digest, std::string_view salt) {
  return std::string("\xff").append(digest).append(salt);
}

}  // namespace estafet
