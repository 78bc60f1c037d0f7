#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/latent_ops.h"
#include "backend/recurrent_ops.h"

// The mixers' operations on made-up values, which any backend can run. The start-up check and the tests compare their
// results.
namespace estafet::cuda {

// Some operations with their weights. It may overwrite its input, and use the buffers from slot 2 on.
struct TrialLayer {
  std::string name;
  std::vector<Part> parts;
  int inputs = 0;
  int outputs = 0;
  std::function<void(Tensor input, Tensor output)> run;
};

using TrialLayerPlan = std::function<TrialLayer(Backend& backend, int layer)>;

// Each takes its layer's number from its place in the trial.
TrialLayerPlan convolution_layer(Convolution shape, GateKind gate);

enum class RecurrenceKind : uint8_t { kDeltaNet, kKda, kMamba2 };
TrialLayerPlan recurrence_layer(Recurrence shape, RecurrenceKind kind, DecayForm form = {});

// Without heads there is no indexer.
struct TrialIndexer {
  int heads = 0;
  int size = 0;
  int kept = 0;
  int group_size = 1;
};

struct LatentTrialShape {
  int heads = 0;
  int size = 0;
  int value_size = 0;
  int window = 0;
  // If not 0, pooled rows are a second source, to which the indexer applies, and there are sinks.
  int pooled_tokens = 0;
  bool overlapping = false;  // and gated
  TrialIndexer indexer;
};

TrialLayerPlan latent_layer(const LatentTrialShape& shape);
// By blocks if the attention has an index, and otherwise by the indexer's groups.
TrialLayerPlan sparse_layer(const Attention& shape, TrialIndexer indexer = {});
// A layer norm, and a product for each head that copies the head's end.
TrialLayerPlan head_product_layer(int heads, int inputs, int outputs, int copied);
TrialLayerPlan strand_layer(int strands, int size, bool mixes);
TrialLayerPlan ngram_layer();

// The least that runs every kernel within 35 tokens.
std::vector<TrialLayerPlan> small_mixer_layers();

// Runs layers over sequences that all have the same inputs. Those are eighths, so an indexer's scores are exact on any
// device, and often tie.
class MixerTrial {
 public:
  // It allocates the backend's cache, with as many pages as it needs.
  MixerTrial(Backend& backend, const std::vector<TrialLayerPlan>& plans, int tokens, int sequences = 1,
             PageGeometry geometry = {});

  // Runs each sequence from its start in steps of its own sizes, beside the others. A step runs `overshoot` more tokens
  // than it keeps, so the next starts from a snapshot. Returns each layer's results, sequence after sequence.
  std::vector<std::vector<float>> run(const std::vector<std::vector<int>>& steps, int overshoot = 0) const;

  const std::string& name_of(int layer) const { return layers_[layer].name; }
  CacheMemory& cache() const { return *cache_; }

 private:
  struct Sequence;

  void run_step(std::span<Sequence* const> sequences, std::vector<std::vector<float>>& results) const;

  Backend& backend_;
  int tokens_;
  std::vector<TrialLayer> layers_;
  std::vector<std::vector<float>> inputs_;  // by layer
  CacheMemory* cache_;
  std::vector<PageTables> tables_;  // by sequence
};

}  // namespace estafet::cuda
