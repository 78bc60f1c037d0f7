#include "backend/cpu/linear/weights.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>
#include <string>
#include <utility>

#include "backend/cpu/linear/error_feedback.h"
#include "backend/cpu/linear/quantized_weights.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"

namespace estafet::cpu {
namespace {

constexpr size_t kChunkBytes = size_t{256} << 20U;

template <typename Element>
Element element_at(const std::byte* bytes, int64_t index = 0) {
  Element element;
  std::memcpy(&element, bytes + index * sizeof(Element), sizeof(Element));
  return element;
}

void widen(const std::byte* elements, DType dtype, int64_t count, float* output) {
  if (dtype == DType::kFloat32) {
    std::memcpy(output, elements, count * sizeof(float));
  } else if (dtype == DType::kBFloat16) {
    for (int64_t i = 0; i < count; ++i) output[i] = bfloat16_to_float(element_at<uint16_t>(elements, i));
  } else {
    for (int64_t i = 0; i < count; ++i) output[i] = float16_to_float(element_at<uint16_t>(elements, i));
  }
}

// Calls take(source, first row, rows, first column) for each source that has columns of a panel.
template <typename Take>
void for_each_piece(std::span<const TensorSource> sources, bool gated, int panel, const Take& take) {
  if (gated) sources = sources.subspan(panel % 2, 1);
  const int64_t first_row = int64_t{gated ? panel / 2 : panel} * kPanelColumns;
  int64_t source_begin = 0;
  for (const TensorSource& source : sources) {
    const int64_t begin = std::max(first_row, source_begin);
    const int64_t end = std::min(first_row + kPanelColumns, source_begin + source.rows);
    if (begin < end) {
      take(source, begin - source_begin, static_cast<int>(end - begin), static_cast<int>(begin - first_row));
    }
    source_begin += source.rows;
  }
}

// One thread's buffers for filling plain panels.
class PanelPacker {
 public:
  PanelPacker(const PackedMatrix& matrix, DType dtype, const Kernels& kernels)
      : matrix_(matrix), dtype_(dtype), kernels_(kernels) {}

  // Valid until the next call.
  const std::byte* pack(std::span<const TensorSource> sources, int index) {
    panel_.resize(matrix_.blocks() * block_bytes(dtype_));
    std::memset(panel_.data(), 0, panel_.size());
    for_each_piece(sources, matrix_.gated, index,
                   [&](const TensorSource& source, int64_t first, int count, int column) {
                     transpose(read(source, first, count), count, panel_.data() + column * kWordBytes);
                   });
    return panel_.data();
  }

 private:
  // Rows in the panel's dtype.
  const std::byte* read(const TensorSource& source, int64_t first, int64_t count) {
    const int64_t elements = count * source.columns;
    raw_.resize(elements * size_of(source.dtype));
    source.read_rows(first, count, raw_.data());
    if (source.dtype == dtype_) return raw_.data();
    wide_.resize(elements);
    widen(raw_.data(), source.dtype, elements, wide_.data());
    if (dtype_ == DType::kFloat32) return reinterpret_cast<const std::byte*>(wide_.data());
    narrow_.resize(elements);
    kernels_.to_bfloat16(wide_.data(), static_cast<int>(elements), narrow_.data());
    return reinterpret_cast<const std::byte*>(narrow_.data());
  }

  // In strips, so that the lines being filled stay in the first-level cache.
  void transpose(const std::byte* rows, int count, std::byte* panel) const {
    constexpr int64_t kStripWords = 64;
    const int64_t row_bytes = matrix_.inputs * static_cast<int64_t>(size_of(dtype_));
    const int64_t words = row_bytes / kWordBytes;
    for (int64_t word = 0; word < words; word += kStripWords) {
      for (int row = 0; row < count; ++row) {
        write_column(panel + word * kLineBytes, row, rows + row * row_bytes + word * kWordBytes,
                     std::min(kStripWords, words - word));
      }
    }
    const int64_t odd_bytes = row_bytes % kWordBytes;
    for (int row = 0; odd_bytes > 0 && row < count; ++row) {
      std::memcpy(panel + words * kLineBytes + row * kWordBytes, rows + (row + 1) * row_bytes - odd_bytes, odd_bytes);
    }
  }

  const PackedMatrix& matrix_;
  DType dtype_;
  const Kernels& kernels_;
  std::vector<std::byte> panel_;
  std::vector<std::byte> raw_;
  std::vector<float> wide_;
  std::vector<uint16_t> narrow_;
};

bool all_bfloat16(std::span<const TensorSource> sources) {
  return std::ranges::all_of(sources, [](const TensorSource& source) { return source.dtype == DType::kBFloat16; });
}

}  // namespace

void PackedMatrix::copy_row(int output, float* destination) const {
  ESTAFET_CHECK(!gated && output >= 0 && output < outputs);
  if (format) {
    const std::byte* codes = pair(output / kTileColumns);
    if (!compact) {
      decode_mixed_column(codes, *format, output % kTileColumns, std::span(destination, inputs));
      return;
    }
    std::vector<float> terms(inputs);
    decode_column(codes, *compact, output % kTileColumns, terms);
    for (int term = 0; term < inputs; ++term) destination[order ? (*order)[term] : term] = terms[term];
    return;
  }
  const int column = output % kPanelColumns;
  for (int i = 0; i < inputs; ++i) {
    const int64_t offset =
        dtype == DType::kFloat32 ? panel_offset<float>(i, column) : panel_offset<uint16_t>(i, column);
    const std::byte* element = line(output / kPanelColumns, offset / kLineBytes) + offset % kLineBytes;
    destination[i] =
        dtype == DType::kFloat32 ? element_at<float>(element) : bfloat16_to_float(element_at<uint16_t>(element));
  }
}

WeightLoader::WeightLoader(Machine& machine, std::shared_ptr<SharedStore> store) : machine_(machine) {
  if (store) shared_.emplace(machine, std::move(store));
}

std::unique_ptr<PackedLinear> WeightLoader::load_linear(const LinearSource& source) {
  ESTAFET_CHECK(!source.weights.empty());
  ESTAFET_CHECK(source.biases.empty() || source.biases.size() == source.weights.size());
  auto linear = std::make_unique<PackedLinear>();
  // A gate that is rounded takes its up part with it.
  const auto is_kept = [&](int index) {
    return source.rounding_of(index, machine_.quantization) == Quantization::kNone;
  };
  if (source.gated && is_kept(0) && !(is_kept(1) && stored_alike(source.weights[0], source.weights[1]))) {
    ESTAFET_CHECK(source.weights.size() == 2 && source.weights[0].rows == source.weights[1].rows);
    LinearSource apart = source;
    apart.gated = false;
    linear = load_linear(apart);
    linear->outputs /= 2;
    linear->late_gating = source.gating;
    return linear;
  }
  for (int next = 0; next < count_of(source.weights);) {
    const Quantization rounding = source.rounding_of(next, machine_.quantization);
    LinearSource part{
        .gated = source.gated, .gating = source.gating, .activation = source.activation, .clues = source.clues};
    const auto joins = [&](int index) {
      if (source.gated) return true;
      return source.rounding_of(index, machine_.quantization) == rounding &&
             (rounding != Quantization::kNone || stored_alike(source.weights[index], part.weights.front()));
    };
    do {
      part.weights.push_back(source.weights[next]);
      if (!source.biases.empty()) part.biases.push_back(source.biases[next]);
      ++next;
    } while (next < count_of(source.weights) && joins(next));
    linear->outputs += linear->parts.emplace_back(load_matrix(part, rounding)).outputs;
  }
  return linear;
}

PackedMatrix WeightLoader::load_matrix(const LinearSource& source, Quantization rounding) {
  const auto [inputs, outputs] = source.checked_shape(std::numeric_limits<int>::max() / kTileColumns);
  PackedMatrix matrix{.inputs = inputs,
                      .outputs = outputs,
                      .gated = source.gated,
                      .gating = source.gating,
                      .activation = source.activation,
                      .dtype = machine_.dtype};
  matrix.biases = read_biases(source, matrix);
  choose_format(source.weights, rounding, matrix);
  const auto bytes = round_up<int64_t>(matrix.pairs() * matrix.pair_bytes(), kLineBytes);
  allocated_bytes_ += bytes;
  const std::vector<GroupFeedback> feedback = plan_error_feedback(source.clues, rounding, matrix.inputs, machine_.pool);
  if (shared_) {
    // Beside the sources and the machine, this must name all that the packed bytes depend on.
    const std::string layout = fmt::format("{} {} {} {}", name_of(matrix.dtype), name_of(rounding), matrix.gated,
                                           checksum(feedback.data(), std::span(feedback).size_bytes()));
    matrix.panels = shared_->obtain(
        source.weights, matrix.compact.has_value(), layout, bytes,
        [&](std::span<const TensorSource> sources, std::byte* panels) { pack(sources, feedback, matrix, panels); });
  }
  if (!matrix.panels) {
    matrix.panels = allocate(bytes);
    pack(source.weights, feedback, matrix, matrix.panels.get());
  }
  return matrix;
}

void WeightLoader::choose_format(std::span<const TensorSource> sources, Quantization rounding,
                                 PackedMatrix& matrix) const {
  if (rounding != Quantization::kNone) {
    matrix.format = format_of(rounding);
  } else if (const std::optional<QuantizedSource>& codes = sources.front().quantized) {
    ESTAFET_CHECK(matrix.inputs % kRunTerms == 0 && matrix.inputs % codes->group_size == 0);
    ESTAFET_CHECK(!codes->order || count_of(*codes->order) == matrix.inputs);
    matrix.format = matrix.compact.emplace(compact_format_of(*codes, machine_.dtype != DType::kFloat32)).groups;
    matrix.order = codes->order;
  } else if (all_bfloat16(sources)) {
    matrix.dtype = DType::kBFloat16;
  }
}

void WeightLoader::pack(std::span<const TensorSource> sources, std::span<const GroupFeedback> feedback,
                        PackedMatrix matrix, std::byte* panels) {
  matrix.panels = {panels, [](std::byte* /*borrowed*/) {}};
  if (matrix.compact) {
    pack_compact(sources, matrix);
  } else if (matrix.format) {
    pack_rounded(sources, feedback, matrix);
  } else {
    pack_plain(sources, matrix);
  }
}

void WeightLoader::pack_plain(std::span<const TensorSource> sources, const PackedMatrix& matrix) {
  std::vector<PanelPacker> packers(machine_.pool.size(), PanelPacker(matrix, matrix.dtype, machine_.kernels()));
  const int64_t lines = matrix.pair_bytes() / 2 / kLineBytes;
  machine_.pool.run(2 * matrix.pairs(), [&](int panel, int thread) {
    const std::byte* plain = packers[thread].pack(sources, panel);
    for (int64_t line = 0; line < lines; ++line) {
      std::memcpy(matrix.line(panel, line), plain + line * kLineBytes, kLineBytes);
    }
  });
}

void WeightLoader::pack_rounded(std::span<const TensorSource> sources, std::span<const GroupFeedback> feedback,
                                const PackedMatrix& matrix) {
  const DType dtype = all_bfloat16(sources) ? DType::kBFloat16 : DType::kFloat32;
  std::vector<PanelPacker> packers(machine_.pool.size(), PanelPacker(matrix, dtype, machine_.kernels()));
  machine_.pool.run(2 * matrix.pairs(), [&](int panel, int thread) {
    machine_.quantized().quantize_panel({.panel = packers[thread].pack(sources, panel),
                                         .dtype = dtype,
                                         .format = *matrix.format,
                                         .groups = matrix.groups(),
                                         .pair = matrix.pair(panel / 2),
                                         .first_column = panel % 2 * kPanelColumns,
                                         .feedback = feedback});
  });
}

void WeightLoader::pack_compact(std::span<const TensorSource> sources, const PackedMatrix& matrix) {
  const CompactFormat& format = *matrix.compact;
  std::vector<QuantizedBuffer> buffers(machine_.pool.size());
  machine_.pool.run(2 * matrix.pairs(), [&](int panel, int thread) {
    for_each_piece(sources, matrix.gated, panel, [&](const TensorSource& source, int64_t row, int count, int column) {
      pack_codes(buffers[thread].read(*source.quantized, matrix.inputs, row, count), count, matrix.inputs, format,
                 matrix.pair(panel / 2), column + panel % 2 * kPanelColumns);
    });
  });
}

std::unique_ptr<NormWeights> WeightLoader::load_norm(const TensorSource& weight, const NormForm& form) const {
  auto norm = std::make_unique<NormWeights>();
  norm->gains = read_vector(weight);
  for (float& gain : norm->gains) gain = (gain + form.offset) * form.scale;
  norm->epsilon = form.epsilon;
  return norm;
}

std::unique_ptr<HostValues> WeightLoader::load_values(const TensorSource& source) {
  auto loaded = std::make_unique<HostValues>();
  loaded->values = read_as_float32(source, 0, source.rows);
  return loaded;
}

std::shared_ptr<std::byte> WeightLoader::allocate(size_t bytes) {
  if (!chunk_ || bytes > chunk_->size() - chunk_used_) {
    chunk_ = std::make_shared<MappedMemory>(std::max(bytes, kChunkBytes));
    machine_.topology.spread({chunk_->data(), chunk_->size()});
    chunk_used_ = 0;
  }
  std::byte* memory = chunk_->data() + chunk_used_;
  chunk_used_ += bytes;
  return {chunk_, memory};
}

std::vector<float> WeightLoader::read_vector(const TensorSource& source) const {
  return machine_.dtype == DType::kBFloat16 ? read_rounded(source) : read_as_float32(source, 0, source.rows);
}

std::vector<float> WeightLoader::read_biases(const LinearSource& source, const PackedMatrix& matrix) const {
  if (source.biases.empty()) return {};
  std::vector<float> biases(matrix.pairs() * kTileColumns);
  int next = 0;
  for (int part = 0; part < count_of(source.biases); ++part) {
    const std::vector<float> values = read_vector(source.biases[part]);
    ESTAFET_CHECK(count_of(values) == source.weights[part].rows);
    for (int i = 0; i < count_of(values); ++i, ++next) {
      const int gated_column = i / kPanelColumns * kTileColumns + part * kPanelColumns + i % kPanelColumns;
      biases[source.gated ? gated_column : next] = values[i];
    }
  }
  return biases;
}

}  // namespace estafet::cpu
