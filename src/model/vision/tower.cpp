#include "model/vision/tower.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/encoder_ops.h"
#include "base/dtype.h"
#include "base/hash.h"
#include "base/log.h"
#include "model/layers/pass.h"
#include "model/vision/patches.h"
#include "model/vision/tower_weights.h"

namespace estafet {
namespace {

// Products take so many rows at a time, which bounds their memory whatever the picture's size.
constexpr int kTowerBlockRows = 2048;

template <typename Body>
void for_each_tower_block(int rows, const Body& body) {
  for (int first = 0; first < rows; first += kTowerBlockRows) body(first, std::min(kTowerBlockRows, rows - first));
}

// One picture at a time, so a result depends on nothing else. It borrows the buffers of the text model's steps.
class Tower final : public ImageEncoder {
 public:
  Tower(const VisionConfig& config, TowerWeights weights, Backend& backend)
      : config_(config.tower),
        output_size_(config.output_size),
        rope_sections_(config.rope_sections),
        weights_(std::move(weights)),
        backend_(backend),
        slots_(backend) {
    const TensorSource positions = std::exchange(weights_.positions, {});
    if (weights_.patch_embedding) positions_ = read_as_float32(positions, 0, positions.rows);
  }

  std::optional<std::array<int, 2>> rope_sections() const override { return rope_sections_; }

  EncodedImage encode(const Picture& picture) override {
    if (!weights_.patch_embedding) return {};
    const Time start = Clock::now();
    const Patches patches(config_, picture);
    slots_.release_all();
    const Tensor residual = slots_.take(patches.count(), config_.hidden_size);
    const Tensor turns = slots_.take(config_.rope_theta > 0 ? patches.count() : 0, head_size());
    slots_.keep();
    embed(patches, residual);
    if (turns.rows > 0) backend_.upload(patches.turns().data(), turns);

    EncodedImage encoded(1);
    for (int layer = 0; layer < config_.layers; ++layer) {
      run_layer(weights_.layers[layer], turns, residual);
      if (std::ranges::count(config_.deep_layers, layer) > 0) {
        encoded.push_back(merge(weights_.deep_mergers[encoded.size() - 1], residual));
      }
    }
    encoded.front() = merge(weights_.merger, residual);
    log_debug("Encoded {} by {} pixels in {:.3f} s", picture.size.width, picture.size.height,
              to_seconds(Clock::now() - start));
    return encoded;
  }

 private:
  int head_size() const { return config_.hidden_size / config_.heads; }

  void embed(const Patches& patches, Tensor residual) {
    for_each_tower_block(residual.rows, [&](int first, int count) {
      slots_.release_unkept();
      const Tensor pixels = slots_.take(count, Patches::values_of_each(config_));
      const Tensor embedded = residual.slice_rows(first, count);
      backend_.upload(patches.pixels(first, count).data(), pixels);
      backend_.upload(patches.positions(positions_, first, count).data(), embedded);
      backend_.linear(*weights_.patch_embedding, pixels, embedded, {.accumulate = true});
    });
  }

  void run_layer(const TowerLayer& layer, Tensor turns, Tensor residual) {
    slots_.release_unkept();
    const int size = config_.hidden_size;
    const Tensor projected = slots_.take(residual.rows, 3 * size);
    const Tensor attended = slots_.take_product_input(residual.rows, size);
    const Tensor raised = slots_.take_product_input(std::min(residual.rows, kTowerBlockRows), config_.mlp_size);
    for_each_tower_block(residual.rows, [&](int first, int count) {
      backend_.linear(*layer.queries_keys_values, residual.slice_rows(first, count), projected.slice_rows(first, count),
                      {.input_norm = layer.attention_norm.get()});
    });
    if (turns.rows > 0) backend_.encoder().rotate(head_size(), turns, projected.slice_columns(0, 2 * size));
    const Range all{0, residual.rows};
    backend_.encoder().attend({config_.heads, head_size(), 1 / std::sqrt(static_cast<float>(head_size()))}, {&all, 1},
                              projected.slice_columns(0, size), projected.slice_columns(size, size),
                              projected.slice_columns(2 * size, size), attended);
    for_each_tower_block(residual.rows, [&](int first, int count) {
      const Tensor rows = residual.slice_rows(first, count);
      backend_.linear(*layer.attention_output, attended.slice_rows(first, count), rows, {.accumulate = true});
      backend_.linear(*layer.up, rows, raised.slice_rows(0, count), {.input_norm = layer.mlp_norm.get()});
      backend_.linear(*layer.down, raised.slice_rows(0, count), rows, {.accumulate = true});
    });
  }

  std::vector<float> merge(const Merger& merger, Tensor residual) {
    const int square = config_.merge * config_.merge;
    std::vector<float> values(int64_t{residual.rows} / square * output_size_);
    for_each_tower_block(residual.rows / square, [&](int first, int count) {
      slots_.release_unkept();
      Tensor tokens = join_patches(merger, residual.slice_rows(first * square, count * square), square);
      const Norm* norm = merger.token_norm.get();
      if (merger.hidden) {
        const Tensor raised = slots_.take_product_input(count, tokens.columns);
        backend_.linear(*merger.hidden, tokens, raised, {.input_norm = std::exchange(norm, nullptr)});
        tokens = raised;
      }
      const Tensor output = slots_.take(count, output_size_);
      backend_.linear(*merger.output, tokens, output, {.input_norm = norm});
      backend_.download(output, &values[int64_t{first} * output_size_]);
    });
    return values;
  }

  Tensor join_patches(const Merger& merger, Tensor patches, int square) {
    if (merger.patch_norm) {
      const Tensor normed = slots_.take(patches.rows, patches.columns);
      backend_.normalize(*merger.patch_norm, patches, normed, /*accumulate=*/false);
      patches = normed;
    }
    const int size = patches.columns;
    const Tensor tokens = slots_.take(patches.rows / square, merger.averages ? size : square * size);
    for (int place = 0; place < square; ++place) {
      const Tensor in_this_place{patches.row(place), DType::kFloat32, tokens.rows, size, square * patches.stride};
      if (merger.averages) {
        backend_.scale(in_this_place, 1 / static_cast<float>(square), tokens, /*accumulate=*/place > 0);
      } else {
        backend_.scale(in_this_place, 1, tokens.slice_columns(place * size, size), /*accumulate=*/false);
      }
    }
    return tokens;
  }

  TowerConfig config_;
  int output_size_;
  std::optional<std::array<int, 2>> rope_sections_;
  TowerWeights weights_;  // all null on a stage that takes no images
  std::vector<float> positions_;
  Backend& backend_;
  BufferSlots slots_;
};

}  // namespace

void check_tower(const VisionConfig& config, Weights& weights) {
  if (const int size = config.tower.hidden_size / config.tower.heads; size > kLargestSegmentHead) {
    fail(ErrorKind::kUnsupported, "the vision tower has heads of {} elements, and the limit is {}", size,
         kLargestSegmentHead);
  }
  LoadRecord record{weights};
  load_tower_weights(config, Loader(record, nullptr));
}

LoadedTower load_tower(const VisionConfig& config, Weights& weights, Backend& backend, int first_layer) {
  const TowerConfig& tower = config.tower;
  LoadRecord record{weights, {}, &backend.capabilities(), "the vision tower"};
  const Loader loader(record, first_layer <= count_of(tower.deep_layers) ? &backend : nullptr);
  auto encoder = std::make_unique<Tower>(config, load_tower_weights(config, loader), backend);
  loader.record(tower.heads, tower.exact_gelu, tower.merge, tower.rope_theta, tower.deep_layers, tower.rescale,
                tower.mean, tower.deviation, config.rope_sections.value_or(std::array{0, 0}));
  return {std::move(encoder), to_hex(sha256(fmt::format("{} {:016x}", record.fingerprint, weights.digest())))};
}

}  // namespace estafet
