#include "cuda/check/mixer_trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/hash.h"
#include "cuda/check/trial.h"

namespace estafet::cuda {

struct MixerTrial::Sequence {
  int index = 0;
  int position = 0;
  PageId state = kNoPage;
  // Of the running step.
  int kept = 0;
  int count = 0;
  std::vector<StateSave> saves;
};

MixerTrial::MixerTrial(Backend& backend, const std::vector<TrialLayerPlan>& plans, int tokens, int sequences,
                       PageGeometry geometry)
    : backend_(backend), tokens_(tokens) {
  std::vector<Part> parts;
  for (const TrialLayerPlan& plan : plans) {
    const TrialLayer& layer = layers_.emplace_back(plan(backend, count_of(layers_)));
    parts.insert(parts.end(), layer.parts.begin(), layer.parts.end());
    for (float& value : inputs_.emplace_back(random_values(size_t{1} * tokens * layer.inputs, layers_.size(), 8))) {
      value = std::round(value) / 8;
    }
  }
  // Two pages of the state pool take turns.
  const int own_pages = std::max(ceil_div(tokens, geometry.block_size), 2);
  geometry.pages = sequences * own_pages;
  cache_ = &backend.allocate_cache(whole_shares(parts), geometry);
  for (int sequence = 0; sequence < sequences; ++sequence) {
    PageTable backwards(own_pages);
    std::iota(backwards.rbegin(), backwards.rend(), sequence * own_pages);
    tables_.emplace_back(cache_->layout().pools.size(), backwards);
  }
}

std::vector<std::vector<float>> MixerTrial::run(const std::vector<std::vector<int>>& steps, int overshoot) const {
  std::vector<std::vector<float>> results(layers_.size());
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    results[layer].resize(steps.size() * tokens_ * layers_[layer].outputs);
  }
  std::vector<Sequence> sequences(steps.size());
  for (size_t step = 0; step < std::ranges::max(steps, {}, &std::vector<int>::size).size(); ++step) {
    std::vector<Sequence*> running;
    for (int index = 0; index < count_of(steps); ++index) {
      if (step >= steps[index].size()) continue;
      Sequence& sequence = *running.emplace_back(&sequences[index]);
      const PageId working = step == 0 ? 2 * index : sequence.state;
      sequence.index = index;
      sequence.kept = steps[index][step];
      sequence.count = std::min(sequence.kept + overshoot, tokens_ - sequence.position);
      sequence.saves.clear();
      if (sequence.count > sequence.kept) sequence.saves.push_back({sequence.position + sequence.kept, working ^ 1});
      sequence.saves.push_back({sequence.position + sequence.count, working});
    }
    run_step(running, results);
    for (Sequence* sequence : running) {
      sequence->position += sequence->kept;
      sequence->state = sequence->saves.front().page;
    }
  }
  return results;
}

void MixerTrial::run_step(std::span<Sequence* const> sequences, std::vector<std::vector<float>>& results) const {
  constexpr int kVocabulary = 7;
  Batch batch;
  for (const Sequence* each : sequences) {
    batch.entries.push_back({each->position, each->count, tables_[each->index], each->state, each->saves});
    for (int token = 0; token < each->count; ++token) {
      batch.tokens.push_back(static_cast<TokenId>(mix64(each->position + token) % kVocabulary));
    }
  }
  // The layers have columns of their own, so that the uploads come first and all launches can be one graph.
  const auto buffer = [&](int slot, int TrialLayer::* columns) {
    const auto add = [&](int sum, const TrialLayer& layer) { return sum + layer.*columns; };
    return backend_.buffer(slot, count_of(batch.tokens), std::accumulate(layers_.begin(), layers_.end(), 0, add),
                           DType::kFloat32);
  };
  const Tensor inputs = buffer(0, &TrialLayer::inputs);
  const Tensor outputs = buffer(1, &TrialLayer::outputs);
  std::vector<float> values;
  for (const Sequence* each : sequences) {
    for (int64_t position = each->position; position < each->position + each->count; ++position) {
      for (size_t layer = 0; layer < layers_.size(); ++layer) {
        const auto row = std::span(inputs_[layer]).subspan(position * layers_[layer].inputs, layers_[layer].inputs);
        values.insert(values.end(), row.begin(), row.end());
      }
    }
  }
  backend_.upload(values.data(), inputs);
  backend_.plan(batch);
  for (int input = 0, output = 0; const TrialLayer& layer : layers_) {
    layer.run(inputs.slice_columns(input, layer.inputs), outputs.slice_columns(output, layer.outputs));
    input += layer.inputs;
    output += layer.outputs;
  }
  values.resize(size_t{1} * outputs.rows * outputs.columns);
  backend_.download(outputs, values.data());
  backend_.finish_step()->wait();
  const float* next = values.data();
  for (const Sequence* each : sequences) {
    for (int64_t token = 0; token < each->count; ++token) {
      for (size_t layer = 0; layer < layers_.size(); ++layer) {
        const int size = layers_[layer].outputs;
        std::copy_n(std::exchange(next, next + size), size,
                    &results[layer][(each->index * tokens_ + each->position + token) * size]);
      }
    }
  }
}

}  // namespace estafet::cuda
