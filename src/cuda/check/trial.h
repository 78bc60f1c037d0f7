#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/backend.h"

// Small workloads on made-up values, which any backend can run. The start-up check and the tests compare their results.
namespace estafet::cuda {

// Between -scale and scale.
std::vector<float> random_values(size_t count, uint64_t seed, float scale = 1);
TensorSource random_source(int64_t rows, int64_t columns, uint64_t seed, float scale = 1);
std::unique_ptr<Norm> random_norm(Backend& backend, int size, uint64_t seed);

Tensor uploaded(Backend& backend, int slot, int rows, int columns, const float* values);
// As float32, whatever the tensor's type.
void append_downloaded(Backend& backend, Tensor tensor, std::vector<float>& values);
// Downloads `output`, and ends the step.
std::vector<float> results_of_step(Backend& backend, Tensor output);

// The length of the difference over that of `expected`, or NaN.
double relative_error(std::span<const float> actual, std::span<const float> expected);
bool same_bits(std::span<const float> left, std::span<const float> right);

struct ProductTrial {
  int inputs = 0;
  int outputs = 0;
  bool gated = false;
  bool normed = false;
  bool biased = false;
  bool accumulate = false;

  // Each token's row is the same, however many there are.
  std::vector<float> run(Backend& backend, int tokens) const;
};

// Layers of attention over one sequence, each with its norms, rope and cache write.
class AttentionTrial {
 public:
  // It allocates the backend's cache. A layer's number is its place in the list, and one with a cap also gets sinks.
  AttentionTrial(Backend& backend, std::vector<Attention> layers, int tokens, int block_size = 16);

  // Runs the sequence from its start, in steps of these sizes. Returns each layer's results for all tokens.
  std::vector<std::vector<float>> run(std::span<const int> steps) const;
  CacheMemory& cache() const { return *cache_; }

 private:
  Backend& backend_;
  std::vector<Attention> layers_;
  int tokens_;
  CacheMemory* cache_;
  PageTables tables_;
};

// An embedding, then a norm, a scale, a gate and the choice of the output rows.
std::vector<float> run_row_trial(Backend& backend);

// LayerNorm alone and before a product, learned positions, a temperature, a product of elements and a cap.
std::vector<float> run_elementwise_trial(Backend& backend);

// Rows with a mask, bans, biases, penalties, top-k, top-p and logprobs.
std::vector<Sample> run_sampling_trial(Backend& backend, int vocabulary);

// Rotation, attention within two segments, and their means.
std::vector<float> run_encoder_trial(Backend& backend);

}  // namespace estafet::cuda
