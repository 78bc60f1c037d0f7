#include "cuda/gpu_backend.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace estafet::cuda {
namespace {

// Raise it whenever a kernel's bits change.
constexpr int kKernelRevision = 2;
// A step in which no sequence has more tokens is decoding, and its shape is likely to come again.
constexpr int kMostDecodeTokens = 16;
// Together they copy about as fast as the bus delivers.
constexpr int kMostCopyThreads = 4;

class MarkerEvent final : public Event {
 public:
  explicit MarkerEvent(std::shared_ptr<Marker> marker) : marker_(std::move(marker)) {}

  bool done() override { return marker_->reached(); }
  void wait() override { marker_->wait(); }

 private:
  std::shared_ptr<Marker> marker_;
};

class GpuCompletion final : public StepCompletion {
 public:
  GpuCompletion(std::shared_ptr<StepResources> step, std::vector<SampleLot> lots)
      : step_(std::move(step)), lots_(std::move(lots)) {}

  ~GpuCompletion() override {
    wait_unless_failed([this] { step_->end->wait(); });
    step_->on_completion.clear();
    step_->retired.clear();
  }

  std::vector<Sample> wait() override {
    step_->end->wait();
    for (const auto& action : step_->on_completion) action();
    std::vector<Sample> samples;
    for (const SampleLot& lot : lots_) lot.append_to(samples);
    return samples;
  }

 private:
  std::shared_ptr<StepResources> step_;
  std::vector<SampleLot> lots_;
};

}  // namespace

GpuBackend::GpuBackend(const CudaOptions& options)
    : graphs_(options.graphs),
      device_(open_gpu(options.device)),
      copier_(device_, std::min(options.threads, kMostCopyThreads)),
      staging_copier_(device_, std::min(options.threads, kMostCopyThreads)),
      loader_(device_, copier_, options.threads, options.quantization),
      products_(queue_, copier_, options.library_products && device_->info().has_library_product),
      collectives_(queue_, plan_, heads_, sampler_, options) {
  format_.float8 = options.float8_cache;
}

GpuBackend::~GpuBackend() { queue_.drain(); }

std::string GpuBackend::arithmetic() const {
  return fmt::format("cuda-sm{}-r{}{}", device_->info().architecture, kKernelRevision, host_experts_.arithmetic());
}

std::unique_ptr<Linear> GpuBackend::load_linear(const LinearSource& source) {
  if (source.expert) experts_.expect(source);
  return host_experts_.takes(source) ? host_experts_.load(source) : loader_.load_linear(source);
}

std::unique_ptr<Norm> GpuBackend::load_norm(const TensorSource& weight, const NormForm& form) {
  return loader_.load_norm(weight, form);
}

std::unique_ptr<Norm> GpuBackend::load_layer_norm(const TensorSource& weight, const TensorSource* biases,
                                                  const NormForm& form) {
  auto norm = std::make_unique<DeviceLayerNorm>();
  norm->gains = loader_.load_norm(weight, form);
  if (biases != nullptr) norm->biases = loader_.load_norm(*biases, {.scale = form.scale});
  return norm;
}

std::unique_ptr<Rope> GpuBackend::load_rope(std::span<const float> inverse_frequencies, float scale) {
  return loader_.load_rope(inverse_frequencies, scale);
}

CacheMemory& GpuBackend::allocate_cache(std::span<const PartShare> parts, const PageGeometry& geometry) {
  ESTAFET_CHECK(!cache_);
  return cache_.emplace(parts, geometry, queue_, copier_);
}

void GpuBackend::plan(const Batch& batch) {
  heads_.launch();
  sampler_.check_tokens(batch.tokens);
  plan_.start(batch, cache_ ? &*cache_ : nullptr);
  adapters_.start_step();
  heads_.start_step();
  hidden_.start_step(batch, cache_ ? &*cache_ : nullptr);
  attention_.start_step();
  mixers_.start_step();
  queue_.flush();
  const auto decodes = [](const BatchEntry& entry) { return entry.count <= kMostDecodeTokens; };
  queue_.expect_repeats(graphs_ && std::ranges::all_of(batch.entries, decodes));
}

Tensor GpuBackend::buffer(int slot, int rows, int columns, DType dtype) {
  constexpr int kRowAlignment = 64;
  const int64_t stride = round_up(columns, kRowAlignment);
  Allocation& memory = buffers_[slot];
  queue_.reserve(memory, std::max(rows, 1) * stride * size_of(dtype));
  return {memory.data(), dtype, rows, columns, stride};
}

void GpuBackend::download(Tensor input, void* host) {
  record()->wait();
  const CopyRun run{.bytes = input.row_bytes(),
                    .count = input.rows,
                    .source_stride = input.stride_bytes(),
                    .destination_stride = input.row_bytes()};
  copier_.to_host({&run, 1}, {static_cast<std::byte*>(input.data)}, static_cast<std::byte*>(host));
}

void GpuBackend::upload(const void* host, Tensor output) {
  if (output.packed_bytes() == 0) return;
  heads_.launch();
  const std::span bytes(static_cast<const std::byte*>(host), output.packed_bytes());
  const DeviceRun run = run_that_unpacks(queue_.upload(bytes, CommandQueue::Upload::kVarying), output);
  queue_.copy({&run, 1});
}

void GpuBackend::embed(const Linear& table, Range held, Tensor output) {
  ESTAFET_CHECK(output.rows == plan_.rows(Rows::kAll));
  heads_.launch();
  products_.look_up(static_cast<const DeviceLinear&>(table), held, plan_.tokens(), sampler_.last_samples(), output);
}

void GpuBackend::look_up(const Linear& table, Range held, Tensor ids, Tensor output) {
  ESTAFET_CHECK(ids.dtype == DType::kInt32 && ids.columns == output.rows);
  heads_.launch();
  products_.look_up(static_cast<const DeviceLinear&>(table), held, {ids.row<int32_t>(0)}, {}, output);
}

void GpuBackend::linear(const Linear& weights, Tensor input, Tensor output, const LinearOptions& options) {
  heads_.launch();
  LinearOptions rest = options;
  if (const auto* layer_norm = dynamic_cast<const DeviceLayerNorm*>(options.input_norm)) {
    input = elementwise_.normalized(*layer_norm, input);
    rest.input_norm = nullptr;
  }
  const auto& matrices = static_cast<const DeviceLinear&>(weights);
  if (!adapters_.run(matrices, input, output, rest)) products_.run(matrices, input, output, rest);
}

void GpuBackend::normalize(const Norm& norm, Tensor input, Tensor output, bool accumulate) {
  if (const auto* layer_norm = dynamic_cast<const DeviceLayerNorm*>(&norm)) {
    ESTAFET_CHECK(!accumulate);
    elementwise_.normalize(*layer_norm, input, output);
    return;
  }
  const RowNorm form = form_of(&norm);
  ESTAFET_CHECK(input.dtype == DType::kFloat32 && input.rows == output.rows && input.columns % form.size == 0);
  map_rows(input, output, {.norm = form, .groups = input.columns / form.size, .accumulate = accumulate});
}

void GpuBackend::scale(Tensor input, float factor, Tensor output, bool accumulate) {
  ESTAFET_CHECK(input.rows == output.rows);
  map_rows(input, output, {.factor = factor, .accumulate = accumulate});
}

void GpuBackend::gather_outputs(Tensor input, Tensor output) {
  ESTAFET_CHECK(input.rows == plan_.rows(Rows::kAll) && output.rows == plan_.rows(Rows::kOutputs));
  map_rows(input, output, {.source_rows = plan_.output_rows()});
}

void GpuBackend::map_rows(Tensor input, Tensor output, MapRowsArguments arguments) {
  ESTAFET_CHECK(input.columns == output.columns);
  heads_.launch();
  arguments.input = matrix_of(input);
  arguments.output = matrix_of(output);
  arguments.group_columns = input.columns / arguments.groups;
  queue_.launch(KernelId::kMapRows, output.rows * arguments.groups, kNormSharedBytes, arguments);
}

void GpuBackend::multiply_by_sigmoid(Tensor gates, Tensor values) {
  ESTAFET_CHECK(gates.rows == values.rows && values.columns % gates.columns == 0);
  heads_.launch();
  queue_.launch(
      KernelId::kSigmoidGate, values.rows, 0,
      SigmoidGateArguments{matrix_of(gates), matrix_of(values), values.columns, values.columns / gates.columns});
}

void GpuBackend::add_positions(const Values& table, Tensor hidden) {
  ESTAFET_CHECK(hidden.rows == plan_.rows(Rows::kAll));
  elementwise_.add_rows(table, plan_.positions(), hidden);
}

void GpuBackend::rotate(const Rotation& rotation, Tensor heads) {
  heads_.rotate(rotation, heads);
  if (rotation.temperature.growth != 0) elementwise_.apply_temperature(rotation.temperature, rotation.rows, heads);
}

void GpuBackend::write_cache(const Attention& attention, Tensor keys, Tensor values) {
  heads_.write_cache(attention, keys, values);
}

// HeadPass gathers these into one launch.
void GpuBackend::rotate_and_write_cache(const Attention& attention, const Rotation& of_queries, Tensor queries,
                                        const Rotation& of_keys, Tensor keys, Tensor values) {
  rotate(of_queries, queries);
  rotate(of_keys, keys);
  write_cache(attention, keys, values);
}

void GpuBackend::attend(const Attention& attention, Rows rows, Tensor queries, Tensor output) {
  heads_.launch();
  attention_.attend(attention, rows, queries, output);
}

void GpuBackend::sample(Tensor logits, std::span<const SampleRow> rows) {
  heads_.launch();
  sampler_.sample(logits, rows);
}

void GpuBackend::flush() {
  heads_.launch();
  queue_.flush();
}

std::shared_ptr<Event> GpuBackend::record() {
  heads_.launch();
  return std::make_shared<MarkerEvent>(queue_.mark());
}

std::unique_ptr<StepCompletion> GpuBackend::finish_step() {
  flush();
  adapters_.end_step();
  if (cache_) cache_->finish_staging(staging_copier_);
  std::vector<SampleLot> lots = sampler_.end_step();
  return std::make_unique<GpuCompletion>(queue_.end_step(), std::move(lots));
}

int64_t GpuBackend::working_bytes(int step_tokens) const {
  // A token's activations, in units of the widest input: its own in bfloat16, the library's two ungated sums, and the
  // float32 residual, queries, keys and values, which together are no wider than three. A buffer may be a quarter over.
  constexpr int64_t kBytesPerInput = (2 + 4 + 3 * 4) * 5 / 4;
  // Each multiprocessor samples with two rows of scratch.
  const int64_t logit_rows = std::min(step_tokens, capabilities_.logit_rows) + 2 * device_->info().multiprocessors;
  // The runtime keeps a stack for each thread that can run, and the kernels and graphs.
  const int64_t runtime_bytes = int64_t{64 + 5 * device_->info().multiprocessors} << 20U;
  const MatrixLoader& matrices = loader_.matrices();
  return runtime_bytes + step_tokens * (kBytesPerInput * matrices.widest_input() + experts_.token_bytes()) +
         5 * logit_rows * matrices.widest_output() + AttentionPlanner::kMostPartialBytes +
         products_.widening_bytes(matrices.largest_coded());
}

}  // namespace estafet::cuda
