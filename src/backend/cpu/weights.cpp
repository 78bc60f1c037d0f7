#include "backend/cpu/weights.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>

#include "base/error.h"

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

// One thread's buffers for filling panels.
class PanelPacker {
 public:
  PanelPacker(const PackedLinear& linear, const Kernels& kernels) : linear_(linear), kernels_(kernels) {}

  // The panel's columns are the rows of the stacked `sources` from `first_row` on. Its padding stays zero.
  void pack(std::span<const TensorSource> sources, int64_t first_row, std::byte* panel) {
    int64_t source_begin = 0;
    for (const TensorSource& source : sources) {
      const int64_t begin = std::max(first_row, source_begin);
      const int64_t end = std::min(first_row + kPanelColumns, source_begin + source.rows);
      if (begin < end) {
        const std::byte* rows = read(source, begin - source_begin, end - begin);
        transpose(rows, static_cast<int>(end - begin), panel + (begin - first_row) * kWordBytes);
      }
      source_begin += source.rows;
    }
  }

 private:
  // Rows in the panel's dtype.
  const std::byte* read(const TensorSource& source, int64_t first, int64_t count) {
    const int64_t elements = count * source.columns;
    raw_.resize(elements * size_of(source.dtype));
    source.read_rows(first, count, raw_.data());
    if (source.dtype == linear_.dtype) return raw_.data();
    wide_.resize(elements);
    widen(raw_.data(), source.dtype, elements, wide_.data());
    if (linear_.dtype == DType::kFloat32) return reinterpret_cast<const std::byte*>(wide_.data());
    narrow_.resize(elements);
    kernels_.to_bfloat16(wide_.data(), static_cast<int>(elements), narrow_.data());
    return reinterpret_cast<const std::byte*>(narrow_.data());
  }

  // In strips, so that the lines being filled stay in the first-level cache.
  void transpose(const std::byte* rows, int count, std::byte* panel) const {
    constexpr int64_t kStripWords = 64;
    const int64_t row_bytes = linear_.inputs * static_cast<int64_t>(size_of(linear_.dtype));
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

  const PackedLinear& linear_;
  const Kernels& kernels_;
  std::vector<std::byte> raw_;
  std::vector<float> wide_;
  std::vector<uint16_t> narrow_;
};

void set_shape(const LinearSource& source, PackedLinear& linear) {
  constexpr int64_t kMaxSide = std::numeric_limits<int>::max() / kTileColumns;
  ESTAFET_CHECK(!source.weights.empty());
  ESTAFET_CHECK(source.biases.empty() || source.biases.size() == source.weights.size());
  ESTAFET_CHECK(!source.gated || (source.weights.size() == 2 && source.weights[0].rows == source.weights[1].rows));
  const int64_t columns = source.weights.front().columns;
  int64_t rows = 0;
  for (const TensorSource& weight : source.weights) {
    ESTAFET_CHECK(weight.rows > 0 && weight.columns > 0 && weight.columns == columns);
    rows += weight.rows;
  }
  if (rows > kMaxSide || columns > kMaxSide) {
    fail(ErrorKind::kTooLarge, "a weight matrix of {} x {} is past the limit of {} a side: check config.json", rows,
         columns, kMaxSide);
  }
  linear.gated = source.gated;
  linear.inputs = static_cast<int>(columns);
  linear.outputs = static_cast<int>(source.gated ? rows / 2 : rows);
}

}  // namespace

void PackedLinear::copy_row(int output, float* destination) const {
  ESTAFET_CHECK(!gated && output >= 0 && output < outputs);
  const std::byte* source = panel(output / kPanelColumns);
  const int column = output % kPanelColumns;
  for (int i = 0; i < inputs; ++i) {
    destination[i] = dtype == DType::kFloat32
                         ? element_at<float>(source + panel_offset<float>(i, column))
                         : bfloat16_to_float(element_at<uint16_t>(source + panel_offset<uint16_t>(i, column)));
  }
}

std::unique_ptr<PackedLinear> WeightLoader::load_linear(const LinearSource& source) {
  auto linear = std::make_unique<PackedLinear>();
  set_shape(source, *linear);
  const bool all_bfloat16 =
      std::ranges::all_of(source.weights, [](const TensorSource& weight) { return weight.dtype == DType::kBFloat16; });
  linear->dtype = all_bfloat16 ? DType::kBFloat16 : machine_.dtype;
  linear->biases = read_biases(source, *linear);
  const int panels = 2 * linear->pairs();
  linear->panels = allocate(panels * linear->panel_bytes());

  std::vector<PanelPacker> packers(machine_.pool.size(), PanelPacker(*linear, machine_.kernels()));
  const std::span<const TensorSource> weights = source.weights;
  machine_.pool.run(panels, [&](int panel, int thread) {
    if (source.gated) {
      packers[thread].pack(weights.subspan(panel % 2, 1), panel / 2 * kPanelColumns, linear->panel(panel));
    } else {
      packers[thread].pack(weights, panel * kPanelColumns, linear->panel(panel));
    }
  });
  return linear;
}

std::unique_ptr<NormWeights> WeightLoader::load_norm(const TensorSource& weight, float epsilon) const {
  auto norm = std::make_unique<NormWeights>();
  norm->gains = read_vector(weight);
  norm->epsilon = epsilon;
  return norm;
}

std::shared_ptr<std::byte> WeightLoader::allocate(size_t bytes) {
  if (!chunk_ || bytes > chunk_->size() - chunk_used_) {
    chunk_ = std::make_shared<MappedMemory>(std::max(bytes, kChunkBytes));
    chunk_used_ = 0;
  }
  std::byte* memory = chunk_->data() + chunk_used_;
  chunk_used_ += bytes;
  return {chunk_, memory};
}

std::vector<float> WeightLoader::read_vector(const TensorSource& source) const {
  const int64_t count = source.rows * source.columns;
  ESTAFET_CHECK(count > 0);
  std::vector<std::byte> raw(count * size_of(source.dtype));
  source.read_rows(0, source.rows, raw.data());
  std::vector<float> values(count);
  widen(raw.data(), source.dtype, count, values.data());
  if (machine_.dtype == DType::kBFloat16) {
    for (float& value : values) value = bfloat16_to_float(float_to_bfloat16(value));
  }
  return values;
}

std::vector<float> WeightLoader::read_biases(const LinearSource& source, const PackedLinear& linear) const {
  if (source.biases.empty()) return {};
  std::vector<float> biases(linear.pairs() * kTileColumns);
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
