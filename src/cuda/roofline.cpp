#include "cuda/roofline.h"

#include <algorithm>
#include <array>
#include <functional>

#include "cuda/check/trial.h"
#include "cuda/gpu_backend.h"

namespace estafet {
namespace {

constexpr int kRounds = 7;
// Enough for the host's wait to be a negligible part of a round.
constexpr int kRepeats = 16;

// Seconds for one repeat, fastest first. `round` returns once its work has run.
std::array<double, kRounds> time_rounds(const std::function<void()>& round) {
  std::array<double, kRounds> seconds{};
  for (double& each : seconds) {
    const Time start = Clock::now();
    round();
    each = to_seconds(Clock::now() - start) / kRepeats;
  }
  std::ranges::sort(seconds);
  return seconds;
}

void measure_copies(int index, GpuRoofline& roofline) {
  const std::shared_ptr<cuda::Device> device = cuda::open_gpu(index);
  const size_t bytes = std::min(int64_t{roofline.multiprocessors} << 23U, device->memory().free / 4);
  const cuda::Allocation source(device, cuda::MemoryKind::kDevice, bytes);
  const cuda::Allocation destination(device, cuda::MemoryKind::kDevice, bytes);
  const std::unique_ptr<cuda::Stream> stream = device->make_stream();
  const auto seconds = time_rounds([&] {
    for (int repeat = 0; repeat < kRepeats; ++repeat) stream->copy(destination.data(), source.data(), bytes);
    stream->mark()->wait();
  });
  roofline.bytes_per_second = 2 * static_cast<double>(bytes) / seconds.front();
  roofline.typical_bytes_per_second = 2 * static_cast<double>(bytes) / seconds[kRounds / 2];
}

// On random values, since a GPU multiplies zeros faster.
double measure_product(Backend& gpu, int side) {
  const std::unique_ptr<Linear> weights = gpu.load_linear({.weights = {cuda::random_source(side, side, 1)}});
  const Tensor output = gpu.buffer(0, side, side, DType::kFloat32);
  const Tensor input = gpu.buffer(1, side, side, DType::kBFloat16);
  gpu.upload(cuda::random_values(size_t{1} * side * side, 2).data(), output);
  gpu.scale(output, 1, input, /*accumulate=*/false);
  const auto seconds = time_rounds([&] {
    for (int repeat = 0; repeat < kRepeats; ++repeat) gpu.linear(*weights, input, output, {});
    gpu.finish_step()->wait();
  });
  return 2.0 * side * side * side / seconds.front();
}

}  // namespace

GpuRoofline measure_gpu_roofline(const CudaOptions& options) {
  cuda::GpuBackend gpu(options);
  GpuRoofline roofline{.name = gpu.device().name, .multiprocessors = gpu.device().multiprocessors};
  measure_copies(options.device, roofline);
  roofline.bfloat16_flops = measure_product(gpu, std::min(64 * roofline.multiprocessors, 8192));
  return roofline;
}

}  // namespace estafet
