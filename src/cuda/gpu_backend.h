#pragma once

#include <map>
#include <memory>
#include <optional>

#include "cuda/adapters.h"
#include "cuda/attention.h"
#include "cuda/collectives.h"
#include "cuda/cuda_backend.h"
#include "cuda/elementwise.h"
#include "cuda/encoder_ops.h"
#include "cuda/experts.h"
#include "cuda/head_pass.h"
#include "cuda/hidden_ops.h"
#include "cuda/mixers/mixers.h"
#include "cuda/products.h"
#include "cuda/sampler.h"

namespace estafet::cuda {

// Throws as require_gpu().
std::shared_ptr<Device> open_gpu(int index);

// The backend, without the start-up check.
class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const CudaOptions& options);
  ~GpuBackend() override;

  const Capabilities& capabilities() const override { return capabilities_; }
  std::string arithmetic() const override;

  std::unique_ptr<Linear> load_linear(const LinearSource& source) override;
  std::unique_ptr<Norm> load_norm(const TensorSource& weight, const NormForm& form) override;
  std::unique_ptr<Values> load_values(const TensorSource& source) override { return loader_.load_values(source); }
  std::unique_ptr<Rope> load_rope(std::span<const float> inverse_frequencies, float scale) override;
  std::unique_ptr<LoadedAdapter> load_adapter(std::span<const LinearUpdates> linears) override {
    return adapters_.load(linears);
  }
  int64_t weight_bytes() const override { return loader_.matrices().loaded_bytes(); }

  std::vector<Part> cache_parts(const Attention& attention) const override {
    return attention_parts(attention, format_);
  }
  CacheMemory& allocate_cache(std::span<const PartShare> parts, const PageGeometry& geometry) override;

  void plan(const Batch& batch) override;
  Tensor buffer(int slot, int rows, int columns, DType dtype) override;
  void download(Tensor input, void* host) override;
  void upload(const void* host, Tensor output) override;

  void embed(const Linear& table, Range held, Tensor output) override;
  void linear(const Linear& weights, Tensor input, Tensor output, const LinearOptions& options) override;
  void normalize(const Norm& norm, Tensor input, Tensor output, bool accumulate) override;
  void scale(Tensor input, float factor, Tensor output, bool accumulate) override;
  void multiply_by_sigmoid(Tensor gates, Tensor values) override;
  void rotate(const Rotation& rotation, Tensor heads) override;
  void write_cache(const Attention& attention, Tensor keys, Tensor values) override;
  void rotate_and_write_cache(const Attention& attention, const Rotation& of_queries, Tensor queries,
                              const Rotation& of_keys, Tensor keys, Tensor values) override;
  void attend(const Attention& attention, Rows rows, Tensor queries, Tensor output) override;
  ExpertOps& experts() const override { return experts_; }
  HiddenOps& hidden() const override { return hidden_; }
  EncoderOps& encoder() const override { return encoder_; }
  void gather_outputs(Tensor input, Tensor output) override;
  void sample(Tensor logits, std::span<const SampleRow> rows) override;

  std::unique_ptr<Norm> load_layer_norm(const TensorSource& weight, const TensorSource* biases,
                                        const NormForm& form) override;
  void softcap(float cap, Tensor values) override { elementwise_.softcap(cap, values); }
  void multiply(Tensor factors, Tensor values) override { elementwise_.multiply(factors, values); }
  void add_positions(const Values& table, Tensor hidden) override;

  LatentOps& latent() const override { return mixers_.latent; }
  RecurrentOps& recurrent() const override { return mixers_.recurrent; }
  SparseOps& sparse() const override { return mixers_.sparse; }
  HyperOps& hyper() const override { return mixers_.hyper; }
  void look_up(const Linear& table, Range held, Tensor ids, Tensor output) override;

  CollectiveOps& collectives() const override { return collectives_; }

  void flush() override;
  std::shared_ptr<Event> record() override;
  std::unique_ptr<StepCompletion> finish_step() override;

  const DeviceInfo& device() const { return device_->info(); }
  Products& products() { return products_; }
  HostExperts& host_experts() { return host_experts_; }
  int64_t working_bytes(int step_tokens) const;

 private:
  void map_rows(Tensor input, Tensor output, MapRowsArguments arguments);

  Capabilities capabilities_ = cuda_capabilities();
  CacheFormat format_;
  bool graphs_;
  std::shared_ptr<Device> device_;
  CommandQueue queue_{device_};
  HostCopier copier_;
  HostCopier staging_copier_;  // so that a step's completion never waits behind a transfer
  WeightLoader loader_;
  Products products_;
  StepPlan plan_{queue_};
  Adapters adapters_{*this, queue_, copier_, plan_, products_};
  HeadPass heads_{queue_, plan_};
  AttentionPlanner attention_{queue_, plan_};
  mutable GpuHiddenOps hidden_{*this, queue_};
  Elementwise elementwise_{queue_, plan_, heads_};
  mutable GpuEncoderOps encoder_{queue_, heads_, elementwise_};
  Sampler sampler_{queue_};
  mutable Mixers mixers_{{queue_, plan_, heads_, products_, sampler_, format_}};
  mutable DeviceCollectives collectives_;
  std::optional<DeviceCache> cache_;
  HostExperts host_experts_{*this, copier_};
  mutable GpuExpertOps experts_{queue_, plan_, heads_, sampler_, products_, host_experts_};
  std::map<int, Allocation> buffers_;
};

}  // namespace estafet::cuda
