#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/sentence_modules.h"
#include "model/layers/pass.h"
#include "model/loading/loader.h"

namespace estafet {

struct DenseSpec {
  int outputs = 0;
  bool bias = true;
  bool tanh = false;
  std::optional<Gating> curve;  // in place of tanh
};

// The small layers that a pooled vector passes through. They are never quantised.
class PoolingHead {
 public:
  explicit PoolingHead(int inputs) : size_(inputs) {}

  // Of the vectors that leave its last layer so far.
  int size() const { return size_; }

  void add_dense(const Loader& loader, const std::string& name, const DenseSpec& spec);
  // `scale` multiplies its result.
  void add_product(const Loader& loader, LinearSource source, float scale = 1);
  void add_norm(std::unique_ptr<Norm> norm) { layers_.push_back({.norm = std::move(norm), .outputs = size_}); }
  // A Dense or a LayerNorm. `loader` is at the module's own weights.
  void add_module(const Loader& loader, const SentenceModule& module);
  // Leaves one of its two outputs: the second less the first.
  void take_difference() { takes_difference_ = true; }

  int output_size() const { return takes_difference_ ? 1 : size_; }
  // A vector for each row of `pooled`. It waits for the device.
  std::vector<float> run(Backend& backend, BufferSlots& slots, Tensor pooled) const;

 private:
  struct Stage {
    std::unique_ptr<Linear> linear;  // or else the norm
    std::unique_ptr<Norm> norm;
    int outputs = 0;
    float scale = 1;
    bool tanh = false;
  };

  std::vector<Stage> layers_;
  int size_;
  bool takes_difference_ = false;
};

}  // namespace estafet
