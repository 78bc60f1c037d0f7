#include "cuda/matrix_loader.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/linear/error_feedback.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/types.h"
#include "cuda/code_packing.h"

namespace estafet::cuda {
namespace {

constexpr int kLongestSide = 1 << 24U;

// Calls take(source, first, count, row) for each source with rows in a lot of whole strips. The source's row first + i
// is the lot's row + row_in_matrix(i).
template <typename Take>
void for_each_overlap(std::span<const TensorSource> sources, bool gated, Range lot, const Take& take) {
  int64_t start = 0;
  for (const TensorSource& source : sources) {
    const int64_t first = gated ? lot.begin / 2 : std::max<int64_t>(lot.begin - start, 0);
    const int64_t end = std::min(source.rows, gated ? lot.end / 2 : lot.end - start);
    if (first < end) take(source, first, end - first, static_cast<int>(gated ? start : start + first - lot.begin));
    start += gated ? kGateRun : source.rows;
  }
}

int row_in_matrix(int64_t row, bool gated) {
  return static_cast<int>(gated ? row / kGateRun * kMmaRows + row % kGateRun : row);
}

Epilogue epilogue_of(const LinearSource& source) {
  if (source.gated) return Epilogue::kGate;
  if (source.activation == Activation::kNone) return Epilogue::kNone;
  return source.activation == Activation::kSmooth ? Epilogue::kSmooth : Epilogue::kSquaredRelu;
}

}  // namespace

std::unique_ptr<DeviceLinear> MatrixLoader::load(const LinearSource& source) {
  auto linear = std::make_unique<DeviceLinear>();
  const auto [inputs, outputs] = source.checked_shape(kLongestSide);
  linear->inputs = inputs;
  linear->outputs = outputs;
  linear->epilogue = epilogue_of(source);
  linear->gate = {source.gating.slope, source.gating.cubic, source.gating.limit, source.gating.up_offset,
                  source.gating.normal};
  const int count = count_of(source.weights);
  for (int first = 0, end = 0; first < count; first = end) {
    const Quantization rounding = source.rounding_of(first, quantization_);
    const auto feedback = cpu::plan_error_feedback(source.clues, rounding, linear->inputs, pool_);
    Run run{.gated = source.gated, .mixed = rounding != Quantization::kNone};
    const auto joins = [&](int index) {
      return source.gated || (source.rounding_of(index, quantization_) == rounding &&
                              (run.mixed || stored_alike(source.weights[first], source.weights[index])));
    };
    for (; end < count && joins(end); ++end) {
      run.weights.push_back(run.mixed ? rounded_source(source.weights[end], rounding, feedback) : source.weights[end]);
    }
    if (!source.biases.empty()) run.biases = std::span(source.biases).subspan(first, end - first);
    const DeviceMatrix& part = linear->parts.emplace_back(load_matrix(run, *linear));
    if (part.projection.is_coded() && !source.expert) {
      largest_coded_ = std::max(largest_coded_, int64_t{part.rows} * part.projection.weights.stride);
    }
  }
  widest_input_ = std::max(widest_input_, linear->inputs);
  widest_output_ = std::max(widest_output_, linear->outputs);
  return linear;
}

// A gate and an up part whose codes differ in form or order become the bfloat16 that a product would widen them to.
DeviceMatrix MatrixLoader::load_matrix(const Run& run, DeviceLinear& owner) {
  const TensorSource& first = run.weights.front();
  DeviceMatrix matrix;
  for (const TensorSource& weight : run.weights) matrix.rows += static_cast<int>(weight.rows);
  matrix.outputs = run.gated ? matrix.rows / 2 : matrix.rows;
  if (run.gated) matrix.rows = 2 * round_up(matrix.outputs, kGateRun);
  const bool keeps_codes = first.quantized && stored_alike(first, run.weights.back());
  if (const auto coding = keeps_codes ? coding_of(first.quantized->form(), first.columns) : std::nullopt) {
    matrix.projection = upload_coded(run, *coding, matrix.rows, owner);
  } else {
    matrix.projection.weights = upload_plain(run, matrix.rows, owner);
  }
  if (!run.biases.empty()) matrix.projection.biases = upload_biases(run, matrix.rows, owner);
  return matrix;
}

// The padding is never written: no kernel reads past a row's end, and the sums of spare rows are dropped.
Matrix MatrixLoader::upload_plain(const Run& run, int rows, DeviceLinear& owner) {
  const int stride = round_up(owner.inputs, kWeightRowAlignment);
  const int64_t row_bytes = int64_t{2} * owner.inputs;
  const int64_t pitch = int64_t{2} * stride;
  const Global<std::byte> memory = take(rows * pitch, owner);
  for_each_lot(rows, row_bytes, [&](Range lot) {
    for_each_overlap(run.weights, run.gated, lot,
                     [&](const TensorSource& source, int64_t first, int64_t count, int row) {
                       const std::vector<uint16_t> values = read_as_bfloat16(source, first, count);
                       const int64_t together = run.gated ? kGateRun : count;
                       std::vector<CopyRun> runs;
                       runs.reserve(ceil_div(count, together));
                       for (int64_t done = 0; done < count; done += together) {
                         runs.push_back({done * row_bytes, (lot.begin + row + row_in_matrix(done, run.gated)) * pitch,
                                         row_bytes, std::min(together, count - done), row_bytes, pitch});
                       }
                       copier_.from_host(runs, reinterpret_cast<const std::byte*>(values.data()), memory);
                     });
  });
  return {memory, stride, /*is_bfloat16=*/1};
}

Projection MatrixLoader::upload_coded(const Run& run, Coding coding, int rows, DeviceLinear& owner) {
  const QuantizedSource& form = *run.weights.front().quantized;
  const auto terms = static_cast<int>(run.weights.front().columns);
  ESTAFET_CHECK(terms % kMmaDepth == 0);
  const int64_t strips = ceil_div(rows, kMmaRows);
  const Global<std::byte> codes = take(strips * terms * coding.piece_bytes(), owner);
  const Global<std::byte> factors = take(strips * coding.factors.strip_bytes(terms), owner);
  const Global<std::byte> units = take(strips * coding.units.strip_bytes(terms), owner);
  for_each_lot(rows, terms, [&](Range lot) {
    StripPacker packer(coding, terms, ceil_div(lot.size(), kMmaRows));
    QuantizedBuffer buffer;
    for_each_overlap(run.weights, run.gated, lot,
                     [&](const TensorSource& source, int64_t first, int64_t count, int row) {
                       const QuantizedRows read = buffer.read(*source.quantized, terms, first, count);
                       for (int64_t index = 0; index < count; ++index) {
                         packer.write_row(form, read.after(index * terms, form), row + row_in_matrix(index, run.gated));
                       }
                     });
    const int64_t strip = lot.begin / kMmaRows;
    copier_.upload(packer.codes, codes + strip * terms * coding.piece_bytes());
    copier_.upload(packer.factors, factors + strip * coding.factors.strip_bytes(terms));
    copier_.upload(packer.units, units + strip * coding.units.strip_bytes(terms));
  });
  coding.factors.records = factors;
  coding.units.records = units;
  if (coding.storage == FactorStorage::kListed) coding.factor_list = factor_list(form);
  if (form.order) {
    const std::span<const std::byte> order = std::as_bytes(std::span(*form.order));
    const Global<std::byte> memory = take(std::ssize(order), owner);
    copier_.upload(order, memory);
    coding.order = memory.as<const int32_t>();
  }
  if (run.mixed) {
    coding.mixed_terms = form.group_size;
    coding.mix_signs = mix_sign_bits();
  }
  return {.weights = {codes, terms}, .coding = coding};
}

Global<const float> MatrixLoader::upload_biases(const Run& run, int rows, DeviceLinear& owner) {
  std::vector<float> biases(round_up(rows, kMmaRows));
  for_each_overlap(run.weights, run.gated, {0, rows}, [&](const TensorSource& source, int64_t, int64_t count, int row) {
    const std::vector<float> own = read_rounded(run.biases[&source - run.weights.data()]);
    ESTAFET_CHECK(std::ssize(own) == count);
    for (int index = 0; index < count; ++index) biases[row + row_in_matrix(index, run.gated)] = own[index];
  });
  const std::span<const std::byte> bytes = std::as_bytes(std::span(biases));
  const Global<std::byte> memory = take(std::ssize(bytes), owner);
  copier_.upload(bytes, memory);
  return memory.as<const float>();
}

Global<const float> MatrixLoader::factor_list(const QuantizedForm& form) {
  Allocation& memory = factor_lists_[{form.factor_type, form.kind}];
  if (memory.size() == 0) {
    const auto list = factor_list_of(form);
    memory = Allocation(device_, MemoryKind::kDevice, sizeof list);
    copier_.upload(std::as_bytes(std::span(list)), memory.as<std::byte>());
  }
  return memory.as<const float>();
}

// Lots shrink with the matrix, so that all threads share even an expert's small one.
void MatrixLoader::for_each_lot(int rows, int64_t row_bytes, const std::function<void(Range)>& load) {
  constexpr int64_t kLeastLotBytes = int64_t{256} << 10U;
  const int64_t bytes = std::clamp(rows * row_bytes / pool_.size(), kLeastLotBytes, 2 * HostCopier::kBufferBytes);
  const int lot = round_up(static_cast<int>(ceil_div(bytes, row_bytes)), kMmaRows);
  pool_.run(ceil_div(rows, lot),
            [&](int index, int /*thread*/) { load({index * lot, std::min(rows, (index + 1) * lot)}); });
}

// The runtime rounds an allocation up to 2 MiB, which would waste a third of a mixture's memory, so small ones share a
// chunk. Chunks grow with the model, which bounds what the last one leaves unused.
Global<std::byte> MatrixLoader::take(int64_t bytes, DeviceLinear& owner) {
  constexpr int64_t kAlignment = 256;
  constexpr int64_t kRuntimeGrain = int64_t{2} << 20U;
  constexpr int64_t kLargestChunk = int64_t{256} << 20U;
  constexpr int64_t kLeastPiecesInChunk = 16;
  if (bytes == 0) return {};
  const int64_t chunk_bytes = std::min(loaded_bytes_ / 16 / kRuntimeGrain * kRuntimeGrain, kLargestChunk);
  if (bytes > chunk_bytes / kLeastPiecesInChunk) {
    loaded_bytes_ += bytes;
    return owner.memory.emplace_back(std::make_shared<Allocation>(device_, MemoryKind::kDevice, bytes))
        ->as<std::byte>();
  }
  if (!chunk_ || chunk_used_ + bytes > static_cast<int64_t>(chunk_->size())) {
    chunk_ = std::make_shared<Allocation>(device_, MemoryKind::kDevice, chunk_bytes);
    chunk_used_ = 0;
    loaded_bytes_ += chunk_bytes;
  }
  owner.memory.push_back(chunk_);
  return chunk_->as<std::byte>() + std::exchange(chunk_used_, chunk_used_ + round_up(bytes, kAlignment));
}

}  // namespace estafet::cuda
