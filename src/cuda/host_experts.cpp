#include "cuda/host_experts.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace estafet::cuda {
namespace {

// It never shrinks, since growing again would clear the memory in every layer.
template <typename Element>
std::span<Element> room_for(Tensor shape, std::vector<Element>& memory) {
  const size_t count = size_t{1} * shape.rows * shape.columns;
  memory.resize(std::max(memory.size(), count));
  return std::span(memory).first(count);
}

Tensor floats_like(Tensor shape, std::vector<float>& memory) {
  return {room_for(shape, memory).data(), DType::kFloat32, shape.rows, shape.columns, shape.columns};
}

}  // namespace

void HostExperts::place(ExpertPlacement placement, const CpuOptions& options) {
  ESTAFET_CHECK(!cpu_ && placement.on_host > 0 && placement.on_host <= placement.mixtures);
  placement_ = placement;
  cpu_ = make_cpu_backend(options);
}

std::string HostExperts::arithmetic() const {
  return cpu_ ? fmt::format("-experts-{}of{}-{}", placement_.on_host, placement_.mixtures, cpu_->arithmetic()) : "";
}

bool HostExperts::takes(const LinearSource& source) const {
  return source.expert && placement_.is_on_host(source.expert->mixture);
}

std::unique_ptr<Grouping> HostExperts::group(Tensor experts, int count) {
  std::vector<int32_t> numbers(size_t{1} * experts.rows * experts.columns);
  gpu_.download(experts, numbers.data());
  return cpu_->experts().group(experts.packed_at(numbers.data()), count);
}

void HostExperts::multiply(const Grouping& grouping, ExpertBank bank, bool by_token, Tensor input, Tensor output) {
  const Tensor results = floats_like(output, results_);
  if (by_token) {
    cpu_->experts().multiply_tokens(grouping, bank, fetch(input), results);
  } else {
    cpu_->experts().multiply_grouped(grouping, bank, fetch(input), results);
  }
  deliver(output);
}

Tensor HostExperts::fetch(Tensor input) {
  const Tensor values = floats_like(input, inputs_);
  if (input.dtype == DType::kFloat32) {
    gpu_.download(input, values.data);
  } else {
    const std::span<uint16_t> narrow = room_for(input, narrow_);
    gpu_.download(input, narrow.data());
    std::ranges::transform(narrow, values.row(0), bfloat16_to_float);
  }
  return values;
}

// Backend::upload() would keep every layer's results in pinned memory until the step ends.
void HostExperts::deliver(Tensor output) {
  const void* values = results_.data();
  if (output.dtype == DType::kBFloat16) {
    std::ranges::transform(room_for(output, results_), room_for(output, narrow_).begin(), float_to_bfloat16);
    values = narrow_.data();
  }
  const CopyRun run{.bytes = output.row_bytes(),
                    .count = output.rows,
                    .source_stride = output.row_bytes(),
                    .destination_stride = output.stride_bytes()};
  copier_.from_host({&run, 1}, static_cast<const std::byte*>(values), {static_cast<std::byte*>(output.data)});
}

}  // namespace estafet::cuda
