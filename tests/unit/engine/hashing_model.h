#pragma once

#include <cstring>
#include <functional>
#include <vector>

#include "base/hash.h"
#include "cache/host_copy.h"
#include "model/model.h"

namespace estafet {

// A model whose logits hash every cache byte that it reads, so any wrong byte changes its answer.
class HashingModel final : public Model, private CacheMemory {
 public:
  static constexpr int kVocabulary = 24;

  // `meanwhile` is called wherever another thread could get in: between layers and before copies.
  HashingModel(uint64_t weights, std::function<void()> meanwhile)
      : weights_(weights), meanwhile_(std::move(meanwhile)) {}

  // The same function with no cache, one token at a time.
  class Solo {
   public:
    explicit Solo(uint64_t weights) : weights_(weights) {}

    std::vector<float> feed(TokenId token) {
      uint64_t state = weights_ + token;
      for (uint64_t& context : contexts_) {
        for (int cell = 0; cell < kCellsPerLayer; ++cell) context = absorb(context, value_of(state, cell));
        state = mix64(context);
      }
      std::vector<float> logits(kVocabulary);
      write_logits(state, logits.data());
      return logits;
    }

   private:
    uint64_t weights_;
    uint64_t contexts_[2] = {};
  };

  int vocabulary_size() const override { return kVocabulary; }

  std::vector<PartShare> cache_parts() const override {
    std::vector<Part> parts;
    for (int layer = 0; layer < kLayers; ++layer) {
      parts.push_back({.layer = layer, .name = "k", .heads = 2, .tokens_per_row = 16, .tiled = true, .cell_bytes = 64});
      parts.push_back({.layer = layer, .name = "v", .cell_bytes = 4});
    }
    return whole_shares(parts);
  }

  CacheMemory& allocate_cache(const PageGeometry& geometry) override {
    layout_ = make_layout(cache_parts(), geometry);
    memory_.assign(layout_.bytes, std::byte{0xee});
    return *this;
  }

  bool forward(const Batch& batch, const LayerObserver& observer) override {
    std::vector<uint64_t> states;
    states.reserve(batch.tokens.size());
    for (const TokenId token : batch.tokens) states.push_back(weights_ + token);
    for (int layer = 0; layer < kLayers; ++layer) {
      uint64_t* state = states.data();
      for (const BatchEntry& entry : batch.entries) {
        attend(layer, entry, state);
        state += entry.count;
      }
      if (!observer(layer)) return false;
      meanwhile_();
    }
    logits_.resize(batch.output_rows.size() * kVocabulary);
    for (size_t row = 0; row < batch.output_rows.size(); ++row) {
      write_logits(states[batch.output_rows[row]], &logits_[row * kVocabulary]);
    }
    return true;
  }

  std::span<float> logits(Range outputs) override {
    return std::span(logits_).subspan(size_t{kVocabulary} * outputs.begin, size_t{kVocabulary} * outputs.size());
  }

  void for_each_on_host(int count, const std::function<void(int)>& task) override {
    for (int index = 0; index < count; ++index) task(index);
  }

 private:
  static constexpr int kLayers = 2;
  static constexpr int kCellsPerLayer = 3;  // two heads of k, and v

  static uint32_t value_of(uint64_t state, int cell) { return static_cast<uint32_t>(mix64(state + cell)); }
  static uint64_t absorb(uint64_t context, uint32_t value) { return (context + value) * 0x9e3779b97f4a7c15U + 1; }

  static void write_logits(uint64_t state, float* logits) {
    for (int token = 0; token < kVocabulary; ++token)
      logits[token] = static_cast<float>(mix64(state + token) % 4096) / 512;
  }

  void attend(int layer, const BatchEntry& entry, uint64_t* states) {
    const Placement& k = layout_.placements[size_t{2} * layer];
    const Placement& v = layout_.placements[size_t{2} * layer + 1];
    std::byte* memory = memory_.data();
    std::byte* tiles[2] = {};
    std::byte* values = nullptr;
    uint64_t context = 0;
    for (int position = 0; position < entry.position + entry.count; ++position) {
      const int64_t slot = position % 16;
      const bool fresh = position >= entry.position;
      if (slot == 0) {
        for (int head = 0; head < 2; ++head) tiles[head] = memory + k.cell_offset(entry.tables[0], position / 16, head);
        values = memory + v.cell_offset(entry.tables[0], position, 0);
        for (int head = 0; fresh && head < 2; ++head) std::memset(tiles[head], 0, k.part.cell_bytes);
      }
      std::byte* const cells[kCellsPerLayer] = {tiles[0] + 4 * slot, tiles[1] + 4 * slot, values + slot * v.row_stride};
      for (int cell = 0; cell < kCellsPerLayer; ++cell) {
        uint32_t value = fresh ? value_of(states[position - entry.position], cell) : 0;
        if (fresh) std::memcpy(cells[cell], &value, sizeof value);
        std::memcpy(&value, cells[cell], sizeof value);
        context = absorb(context, value);
      }
      if (fresh) states[position - entry.position] = mix64(context);
    }
  }

  const CacheLayout& layout() const override { return layout_; }

  void copy_to_host(std::span<const CopyRun> runs, std::byte* host) const override {
    meanwhile_();
    copy_runs(runs, memory_.data(), host);
  }

  void copy_from_host(std::span<const CopyRun> runs, const std::byte* host) override {
    meanwhile_();
    copy_runs(runs, host, memory_.data());
  }

  void zero(std::span<const ZeroRun> runs) override { zero_runs(runs, memory_.data()); }

  uint64_t weights_;
  std::function<void()> meanwhile_;
  CacheLayout layout_;
  std::vector<std::byte> memory_;
  std::vector<float> logits_;
};

}  // namespace estafet
