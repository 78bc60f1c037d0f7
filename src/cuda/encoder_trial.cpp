#include "cuda/encoder_trial.h"

#include <array>

#include "backend/encoder_ops.h"
#include "cuda/kernels/encoder_arguments.h"
#include "cuda/trial.h"

namespace estafet::cuda {

// The head is padded, and the second segment crosses a step of keys.
std::vector<float> run_encoder_trial(Backend& backend) {
  constexpr int kSize = 24;
  constexpr int kRows = kSegmentStepKeys + 5;
  constexpr std::array kSegments{Range{0, 3}, Range{3, kRows}};
  const Batch batch;
  backend.plan(batch);
  const Tensor all = uploaded(backend, 0, kRows, 3 * kSize, random_values(size_t{3} * kSize * kRows, 1, 2).data());
  const Tensor turns = uploaded(backend, 1, kRows, kSize, random_values(size_t{kSize} * kRows, 2).data());
  const Tensor mixed = backend.buffer(2, kRows, kSize, DType::kFloat32);
  const Tensor means = backend.buffer(3, count_of(kSegments), kSize, DType::kFloat32);
  EncoderOps& ops = backend.encoder();
  ops.rotate(kSize, turns, all.slice_columns(0, 2 * kSize));
  ops.attend({.heads = 1, .head_size = kSize, .scale = 0.2F, .reach = 40}, kSegments, all.slice_columns(0, kSize),
             all.slice_columns(kSize, kSize), all.slice_columns(2 * kSize, kSize), mixed);
  ops.average(kSegments, mixed, means);
  std::vector<float> values;
  append_downloaded(backend, mixed, values);
  append_downloaded(backend, means, values);
  backend.finish_step()->wait();
  return values;
}

}  // namespace estafet::cuda
