#include "cuda/adapter_trial.h"

#include <array>
#include <memory>

#include "backend/linear.h"
#include "cuda/trial.h"

namespace estafet::cuda {

std::vector<float> run_adapter_trial(Backend& backend, int sequences) {
  // More runs than a warp has lanes, and a rest.
  constexpr int kInputs = 267;
  constexpr int kPart = 11;
  constexpr float kScale = 0.1F;
  constexpr std::array kTokens{1, 2, 9};
  const auto matrix = [](uint64_t seed) { return random_source(kPart, kInputs, seed, kScale); };
  const std::array linears{backend.load_linear({.weights = {matrix(1), matrix(2)}, .gated = true}),
                           backend.load_linear({.weights = {matrix(3), matrix(4)},
                                                .biases = {random_source(1, kPart, 5), random_source(1, kPart, 6)}}),
                           backend.load_linear({.weights = {matrix(7)}, .activation = Activation::kSmooth})};
  const auto update = [](int part, int rank) {
    return LowRankUpdate{part * kPart, random_source(rank, kInputs, 8 + part, kScale), random_source(kPart, rank, 10)};
  };
  const std::array adapters{
      std::unique_ptr<LoadedAdapter>(),
      backend.load_adapter(std::vector<LinearUpdates>{
          {linears[0].get(), {update(1, 1)}}, {linears[1].get(), {update(0, 2)}}, {linears[2].get()}}),
      backend.load_adapter(std::vector<LinearUpdates>{{linears[0].get(), {update(0, 3), update(1, 2)}},
                                                      {linears[1].get(), {update(1, 1)}},
                                                      {linears[2].get(), {update(0, 2)}}})};
  const std::unique_ptr<Norm> norm = random_norm(backend, kInputs, 11);

  Batch batch;
  for (int index = 0; index < sequences; ++index) {
    batch.tokens.resize(batch.tokens.size() + kTokens.at(index));
    batch.entries.push_back({.count = kTokens.at(index), .adapter = adapters.at(index).get()});
  }
  backend.plan(batch);
  const int rows = count_of(batch.tokens);
  const Tensor input = uploaded(backend, 0, rows, kInputs, random_values(size_t{1} * rows * kInputs, 12).data());
  const Tensor output = uploaded(backend, 1, rows, 4 * kPart, random_values(size_t{4} * rows * kPart, 13).data());
  backend.linear(*linears[0], input, output.slice_columns(0, kPart), {.input_norm = norm.get()});
  backend.linear(*linears[1], input, output.slice_columns(kPart, 2 * kPart), {.accumulate = true});
  backend.linear(*linears[2], input, output.slice_columns(3 * kPart, kPart), {});
  return results_of_step(backend, output);
}

}  // namespace estafet::cuda
