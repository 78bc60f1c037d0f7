#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/safetensors/file.h"
#include "checkpoint/settings.h"

namespace estafet {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// One module's update, which is scale * up * down. peft calls the two matrices lora_B and lora_A.
struct PeftModule {
  std::string name;  // as `transformers` has it, such as "model.layers.3.self_attn.q_proj"
  int rank = 0;
  int inputs = 0;
  int outputs = 0;
  float scale = 1;
  const StoredTensor* down = nullptr;
  const StoredTensor* up = nullptr;
};

// The folder that peft's save_pretrained() writes for a LoRA adapter. Its tensors say which modules it changes, so
// target_modules may have any of its spellings.
class PeftAdapter {
 public:
  // Reads no values. Throws an Error that names the setting or the tensor that is wrong, or that Estafet lacks.
  explicit PeftAdapter(const std::filesystem::path& folder);
  PeftAdapter(const PeftAdapter&) = delete;
  PeftAdapter& operator=(const PeftAdapter&) = delete;

  // In the order of their names.
  const std::vector<PeftModule>& modules() const { return modules_; }
  // Row-major, and times `scale`. Throws if a value is not finite.
  std::vector<float> read(const StoredTensor& matrix, float scale = 1) const;

 private:
  Settings config_;
  SafetensorsFile file_;
  std::vector<PeftModule> modules_;
};

}  // namespace estafet
