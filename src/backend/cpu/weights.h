#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/workspace.h"

namespace estafet::cpu {

// A matrix as pairs of panels. A pair holds 32 consecutive outputs, or the gate and the up part of 16.
struct PackedLinear final : Linear {
  int inputs = 0;
  int outputs = 0;
  bool gated = false;
  DType dtype = DType::kBFloat16;
  std::shared_ptr<std::byte> panels;
  std::vector<float> biases;  // none, or one for each column of each panel

  int blocks() const { return ceil_div(inputs, kBlockTerms); }
  int outputs_per_pair() const { return gated ? kPanelColumns : kTileColumns; }
  int pairs() const { return ceil_div(outputs, outputs_per_pair()); }
  int64_t panel_bytes() const { return blocks() * block_bytes(dtype); }
  std::byte* panel(int index) const { return panels.get() + index * panel_bytes(); }

  void copy_row(int output, float* destination) const;
};

struct NormWeights final : Norm {
  std::vector<float> gains;
  float epsilon = 0;
};

class WeightLoader {
 public:
  explicit WeightLoader(Machine& machine) : machine_(machine) {}

  std::unique_ptr<PackedLinear> load_linear(const LinearSource& source);
  std::unique_ptr<NormWeights> load_norm(const TensorSource& weight, float epsilon) const;

 private:
  std::shared_ptr<std::byte> allocate(size_t bytes);
  std::vector<float> read_vector(const TensorSource& source) const;
  std::vector<float> read_biases(const LinearSource& source, const PackedLinear& linear) const;

  Machine& machine_;
  // Matrices share mappings, so that small ones get huge pages too.
  std::shared_ptr<MappedMemory> chunk_;
  size_t chunk_used_ = 0;
};

}  // namespace estafet::cpu
