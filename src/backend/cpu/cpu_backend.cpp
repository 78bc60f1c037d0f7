#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <utility>

#include "backend/attention.h"
#include "backend/collective_ops.h"
#include "backend/cpu/attention/attention.h"
#include "backend/cpu/attention/kv_cache.h"
#include "backend/cpu/context.h"
#include "backend/cpu/elementwise.h"
#include "backend/cpu/linear/adapters.h"
#include "backend/cpu/linear/linear.h"
#include "backend/cpu/linear/weights.h"
#include "backend/cpu/machine/topology.h"
#include "backend/cpu/rotation.h"
#include "backend/cpu/step.h"
#include "backend/encoder_ops.h"
#include "backend/expert_ops.h"
#include "backend/hidden_ops.h"
#include "backend/hyper_ops.h"
#include "backend/latent_ops.h"
#include "backend/recurrent_ops.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

class PastEvent final : public Event {
 public:
  bool done() override { return true; }
  void wait() override {}
};

class FinishedStep final : public StepCompletion {
 public:
  explicit FinishedStep(std::vector<Sample> samples) : samples_(std::move(samples)) {}

  std::vector<Sample> wait() override { return std::move(samples_); }

 private:
  std::vector<Sample> samples_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, const InstructionSet& instructions, const CpuOptions& options, Topology topology)
      : context_{{ThreadPool(threads), instructions, options.dtype, options.quantization, options.float8_cache,
                  std::move(topology)}},
        loader_(machine_, options.shared_weights) {}

  const Capabilities& capabilities() const override { return capabilities_; }

  std::string arithmetic() const override {
    return fmt::format("cpu-{}-r{}", machine_.instructions.name, kKernelRevision);
  }

  std::unique_ptr<Linear> load_linear(const LinearSource& source) override { return loader_.load_linear(source); }

  std::unique_ptr<Norm> load_norm(const TensorSource& weight, const NormForm& form) override {
    return loader_.load_norm(weight, form);
  }

  std::unique_ptr<Norm> load_layer_norm(const TensorSource& weight, const TensorSource* biases,
                                        const NormForm& form) override {
    std::unique_ptr<NormWeights> norm = loader_.load_norm(weight, form);
    norm->centered = true;
    if (biases != nullptr) norm->biases = loader_.load_norm(*biases, {.scale = form.scale})->gains;
    ESTAFET_CHECK(biases == nullptr || norm->biases.size() == norm->gains.size());
    return norm;
  }

  std::unique_ptr<Values> load_values(const TensorSource& source) override { return WeightLoader::load_values(source); }

  std::unique_ptr<Rope> load_rope(std::span<const float> inverse_frequencies, float scale) override {
    ESTAFET_CHECK(!inverse_frequencies.empty());
    auto rope = std::make_unique<RopeFrequencies>();
    rope->inverse_frequencies.assign(inverse_frequencies.begin(), inverse_frequencies.end());
    rope->scale = scale;
    return rope;
  }

  std::unique_ptr<LoadedAdapter> load_adapter(std::span<const LinearUpdates> linears) override {
    return adapters_.load(linears);
  }

  int64_t weight_bytes() const override { return loader_.allocated_bytes(); }

  std::vector<Part> cache_parts(const Attention& attention) const override {
    return attention_parts(attention, {machine_.dtype, machine_.float8_cache});
  }

  CacheMemory& allocate_cache(std::span<const PartShare> parts, const PageGeometry& geometry) override {
    ESTAFET_CHECK(!context_.allocated_cache);
    return context_.allocated_cache.emplace(parts, geometry);
  }

  void plan(const Batch& batch) override {
    step_ = Step(batch, previous_tokens_);
    rotator_.start_step(step_.positions, step_.output_rows, batch.rope_grid);
    attender_.start_step();
    linear_order_.start_step();
    adapters_.start_step(step_);
    if (!context_.allocated_cache) return;
    for (const BatchEntry& entry : batch.entries) context_.cache().check_pages(entry);
  }

  Tensor buffer(int slot, int rows, int columns, DType dtype) override {
    ESTAFET_CHECK(size_of(dtype) == sizeof(float));
    const int64_t stride = padded_stride(columns);
    return {buffers_[slot].reserve<float>(std::max(rows, 1) * stride), dtype, rows, columns, stride};
  }

  void download(Tensor input, void* host) override { copy_tensor(machine_, input, input.packed_at(host)); }

  void upload(const void* host, Tensor output) override {
    copy_tensor(machine_, output.packed_at(const_cast<void*>(host)), output);
  }

  void embed(const Linear& table, Range held, Tensor output) override {
    look_up(table, held, {step_.tokens.data(), DType::kInt32, 1, count_of(step_.tokens)}, output);
  }

  void look_up(const Linear& table, Range held, Tensor id_row, Tensor output) override {
    const std::span ids(id_row.row<TokenId>(0), id_row.columns);
    const std::vector<PackedMatrix>& parts = static_cast<const PackedLinear&>(table).parts;
    ESTAFET_CHECK(parts.size() == 1);
    const PackedMatrix& packed = parts.front();
    ESTAFET_CHECK(output.rows == count_of(ids) && output.columns == packed.inputs);
    for_each_row(machine_.pool, output.rows, output.columns, [&](int row) {
      if (ids[row] >= held.begin && ids[row] < held.end) packed.copy_row(ids[row] - held.begin, output.row(row));
    });
  }

  void linear(const Linear& weights, Tensor input, Tensor output, const LinearOptions& options) override {
    const auto* norm = static_cast<const NormWeights*>(options.input_norm);
    if (norm != nullptr && norm->centered) {
      // Packing applies only an RMS norm.
      const Tensor normed = input.packed_at(normed_input_.reserve<float>(int64_t{input.rows} * input.columns));
      run_normalize(machine_, *norm, input, normed, /*accumulate=*/false);
      input = normed;
      norm = nullptr;
    }
    const auto& packed = static_cast<const PackedLinear&>(weights);
    run_linear(machine_, context_.scratch, packed, norm, input, output, options.accumulate, /*input_rows=*/nullptr,
               linear_order_.advance(packed), adapters_.addends(packed, norm, input));
  }

  void normalize(const Norm& norm, Tensor input, Tensor output, bool accumulate) override {
    run_normalize(machine_, static_cast<const NormWeights&>(norm), input, output, accumulate);
  }

  void scale(Tensor input, float factor, Tensor output, bool accumulate) override {
    run_scale(machine_, input, factor, output, accumulate);
  }

  void multiply_by_sigmoid(Tensor gates, Tensor values) override { run_sigmoid_gate(machine_, gates, values); }

  void softcap(float cap, Tensor values) override { run_softcap(machine_, cap, values); }

  void multiply(Tensor factors, Tensor values) override { run_multiply(machine_, factors, values); }

  void add_positions(const Values& table, Tensor hidden) override {
    run_add_positions(machine_, floats_of(table), step_.positions, hidden);
  }

  void rotate(const Rotation& rotation, Tensor heads) override { rotator_.rotate(machine_, rotation, heads); }

  void write_cache(const Attention& attention, Tensor keys, Tensor values) override {
    write_cells(machine_, attention, cells_of(attention), step_, keys, values);
  }

  void rotate_and_write_cache(const Attention& attention, const Rotation& of_queries, Tensor queries,
                              const Rotation& of_keys, Tensor keys, Tensor values) override {
    const std::array rotations{rotator_.bind(machine_, of_queries, queries), rotator_.bind(machine_, of_keys, keys)};
    write_cells(machine_, attention, cells_of(attention), step_, keys, values, rotations);
  }

  void attend(const Attention& attention, Rows rows, Tensor queries, Tensor output) override {
    attender_.attend(machine_, context_.scratch, attention, cells_of(attention), step_.runs_of(rows), queries, output);
  }

  ExpertOps& experts() const override { return *experts_; }
  LatentOps& latent() const override { return *latent_; }
  RecurrentOps& recurrent() const override { return *recurrent_; }
  SparseOps& sparse() const override { return *sparse_; }
  HyperOps& hyper() const override { return *hyper_; }
  HiddenOps& hidden() const override { return *hidden_; }
  EncoderOps& encoder() const override { return *encoder_; }
  CollectiveOps& collectives() const override { return *collectives_; }

  void gather_outputs(Tensor input, Tensor output) override {
    ESTAFET_CHECK(input.rows == count_of(step_.tokens) && output.rows == count_of(step_.output_rows));
    ESTAFET_CHECK(input.columns == output.columns);
    for_each_row(machine_.pool, output.rows, output.columns,
                 [&](int row) { std::copy_n(input.row(step_.output_rows[row]), input.columns, output.row(row)); });
  }

  void sample(Tensor logits, std::span<const SampleRow> rows) override {
    ESTAFET_CHECK(logits.rows == count_of(rows));
    const size_t first = samples_.size();
    samples_.resize(first + rows.size());
    machine_.pool.run(logits.rows, [&](int row, int /*thread*/) {
      samples_[first + row] = sample_on_host(std::span(logits.row(row), logits.columns), rows[row], previous_tokens_);
    });
  }

  // Every operation here has finished when it returns.
  void flush() override {}
  std::shared_ptr<Event> record() override { return std::make_shared<PastEvent>(); }

  std::unique_ptr<StepCompletion> finish_step() override {
    adapters_.end_step();
    previous_tokens_.clear();
    for (const Sample& sample : samples_) previous_tokens_.push_back(sample.token);
    return std::make_unique<FinishedStep>(std::exchange(samples_, {}));
  }

 private:
  LayerCells cells_of(const Attention& attention) const {
    return attention_cells(context_.cache(), attention, machine_);
  }

  Capabilities capabilities_ = cpu_capabilities();
  Context context_;
  Machine& machine_ = context_.machine;
  Step& step_ = context_.step;
  WeightLoader loader_;
  Rotator rotator_;
  std::map<int, Scratch> buffers_;
  Scratch normed_input_;
  Attender attender_;
  LinearOrder linear_order_;
  Adapters adapters_{machine_};
  std::vector<Sample> samples_;
  std::vector<TokenId> previous_tokens_;  // of the previous step's samples
  std::unique_ptr<ExpertOps> experts_ = make_expert_ops(context_);
  std::unique_ptr<LatentOps> latent_ = make_latent_ops(context_);
  std::unique_ptr<RecurrentOps> recurrent_ = make_recurrent_ops(context_);
  std::unique_ptr<SparseOps> sparse_ = make_sparse_ops(context_);
  std::unique_ptr<HyperOps> hyper_ = make_hyper_ops(context_);
  std::unique_ptr<HiddenOps> hidden_ = make_hidden_ops(context_);
  std::unique_ptr<EncoderOps> encoder_ = make_encoder_ops(context_);
  std::unique_ptr<CollectiveOps> collectives_ = make_collective_ops(*this, context_);
};

std::string_view instruction_set_cap(const CpuOptions& options) {
  if (!options.instruction_set.empty()) return options.instruction_set;
  const char* variable = std::getenv("ESTAFET_CPU_ISA");
  return variable != nullptr ? variable : "";
}

}  // namespace
}  // namespace estafet::cpu

estafet::Capabilities estafet::cpu_capabilities() { return {.device = "cpu"}; }

std::unique_ptr<estafet::Backend> estafet::make_cpu_backend(const CpuOptions& options) {
  if (options.dtype == DType::kFloat16) {
    fail(ErrorKind::kUnsupported, "the CPU backend does not compute in float16: use --dtype bfloat16 or float32");
  }
  cpu::Topology topology;
  if (options.numa_node) {
    topology.keep_node(*options.numa_node);
    topology.bind_process();
  }
  const int threads = options.threads == 0 ? default_thread_count() : options.threads;
  cpu::check_thread_count(threads);
  const cpu::InstructionSet instructions = cpu::choose_instruction_set(cpu::instruction_set_cap(options));
  return std::make_unique<cpu::CpuBackend>(threads, instructions, options, std::move(topology));
}

double estafet::bytes_per_weight(const CpuOptions& options, bool sensitive) {
  if (options.quantization == Quantization::kNone) return static_cast<double>(size_of(options.dtype));
  return cpu::format_of(sensitive ? Quantization::kInt8 : options.quantization).bytes_per_weight();
}
