#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/settings.h"

namespace estafet::gguf {

struct DeltaNetSizes {
  int heads = 0;
  int key_heads = 0;
  int value_size = 0;
};

// From a key of GGUF to that of Hugging Face.
struct Renaming {
  const char* from;
  const char* to;
};

// The keys that start with the architecture's name, without that name. The file must outlive it.
class ModelKeys : public Settings {
 public:
  explicit ModelKeys(const File& file);

  // Without those that predict further tokens.
  int layers() const;
  int head_size() const;
  DeltaNetSizes delta_net() const;

  int count_or_zero(std::string_view key) const;
  // From a list of numbers or flags, or from one for all layers. All 0 if the key is absent.
  std::vector<int> by_layer(std::string_view key) const;
  // `chosen` for each layer whose entry is not 0, and `other` for the rest.
  Json name_layers(std::string_view key, const char* chosen, const char* other) const;

  // Passes over a number that is absent or 0. Of a list by layer it takes the largest.
  void copy(std::initializer_list<Renaming> renamings, Json& config) const;

  // Whether a tensor has this name, in any layer or outside them.
  bool has_tensor(std::string_view name) const;
  // Empty if there is no such tensor.
  std::vector<float> rope_factors(const std::string& tensor, int pairs) const;

 private:
  const File& file_;
};

}  // namespace estafet::gguf
