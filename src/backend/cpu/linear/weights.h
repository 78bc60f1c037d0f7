#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/host_values.h"
#include "backend/cpu/linear/shared_panels.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

// A matrix as pairs of panels. A pair holds 32 consecutive outputs, or the gate and the up part of 16. Its
// panels take turns line by line, because memory serves one sweep in order fastest.
struct PackedMatrix {
  int inputs = 0;
  int outputs = 0;
  bool gated = false;
  Gating gating;
  Activation activation = Activation::kNone;
  DType dtype = DType::kBFloat16;        // of plain panels, and of those that quantised ones are widened to
  std::optional<GroupFormat> format;     // if it is quantised: as products read it
  std::optional<CompactFormat> compact;  // if it arrived so: as it is held
  std::shared_ptr<const std::vector<int32_t>> order;  // the input that each term takes; null for the plain order
  std::shared_ptr<std::byte> panels;
  std::vector<float> biases;  // none, or one for each column of each panel

  int blocks() const { return format ? groups() * (format->terms / kBlockTerms) : ceil_div(inputs, kBlockTerms); }
  int groups() const { return ceil_div(inputs, format->terms); }
  int outputs_per_pair() const { return gated ? kPanelColumns : kTileColumns; }
  int pairs() const { return ceil_div(outputs, outputs_per_pair()); }
  bool needs_expanding() const { return compact && !compact->in_place; }
  int64_t pair_bytes() const {
    if (compact) return compact->offset_of(inputs);
    return format ? int64_t{groups()} * format->bytes() : 2 * blocks() * block_bytes(dtype);
  }
  std::byte* pair(int index) const { return panels.get() + index * pair_bytes(); }
  // Of a plain panel.
  std::byte* line(int panel, int64_t index) const { return pair(panel / 2) + (2 * index + panel % 2) * kLineBytes; }

  void copy_row(int output, float* destination) const;
};

// Neighbouring sources that are stored alike share a part. The parts' outputs lie side by side.
struct PackedLinear final : Linear {
  std::vector<PackedMatrix> parts;
  int outputs = 0;
  // For a gate and an up part that are not stored alike: they are the two parts, and this joins their outputs.
  std::optional<Gating> late_gating;
};

class WeightLoader {
 public:
  // Without a store, the matrices are this process's own.
  explicit WeightLoader(Machine& machine, std::shared_ptr<SharedStore> store = nullptr);

  std::unique_ptr<PackedLinear> load_linear(const LinearSource& source);
  std::unique_ptr<NormWeights> load_norm(const TensorSource& weight, const NormForm& form) const;
  static std::unique_ptr<HostValues> load_values(const TensorSource& source);
  int64_t allocated_bytes() const { return allocated_bytes_; }

 private:
  PackedMatrix load_matrix(const LinearSource& source, Quantization rounding);
  void choose_format(std::span<const TensorSource> sources, Quantization rounding, PackedMatrix& matrix) const;
  void pack(std::span<const TensorSource> sources, std::span<const GroupFeedback> feedback, PackedMatrix matrix,
            std::byte* panels);
  void pack_plain(std::span<const TensorSource> sources, const PackedMatrix& matrix);
  void pack_rounded(std::span<const TensorSource> sources, std::span<const GroupFeedback> feedback,
                    const PackedMatrix& matrix);
  void pack_compact(std::span<const TensorSource> sources, const PackedMatrix& matrix);
  std::shared_ptr<std::byte> allocate(size_t bytes);
  std::vector<float> read_vector(const TensorSource& source) const;
  std::vector<float> read_biases(const LinearSource& source, const PackedMatrix& matrix) const;

  Machine& machine_;
  std::optional<SharedPanels> shared_;
  // Matrices share mappings, so that small ones get huge pages too.
  std::shared_ptr<MappedMemory> chunk_;
  size_t chunk_used_ = 0;
  int64_t allocated_bytes_ = 0;
};

}  // namespace estafet::cpu
