#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "backend/attention.h"
#include "backend/hyper_ops.h"
#include "base/error.h"
#include "cuda/check/mixer_trial.h"
#include "cuda/check/trial.h"

namespace estafet::cuda {
namespace {

std::shared_ptr<const Values> made_up_values(Backend& backend, int count, uint64_t seed) {
  return backend.load_values(random_source(1, count, seed));
}

// Deals out a tensor's columns from left to right.
class ColumnDealer {
 public:
  explicit ColumnDealer(Tensor whole) : whole_(whole) {}

  Tensor take(int count) { return whole_.slice_columns(std::exchange(taken_, taken_ + count), count); }

 private:
  Tensor whole_;
  int taken_ = 0;
};

LatentPart index_part_of(const TrialIndexer& indexer, int layer) {
  return {layer, "index", indexer.size, indexer.group_size};
}
int inputs_of(const TrialIndexer& indexer) { return indexer.size + indexer.heads * (indexer.size + 1); }

// Only an indexer of several heads weighs them.
Tensor run_indexer(Backend& backend, const TrialIndexer& indexer, int layer, ColumnDealer& columns) {
  if (indexer.heads == 0) return {};
  const Tensor keys = columns.take(indexer.size);
  const Tensor queries = columns.take(indexer.heads * indexer.size);
  const Tensor selection = backend.buffer(2, keys.rows, indexer.kept, DType::kInt32);
  backend.latent().write(index_part_of(indexer, layer), keys);
  backend.latent().select(index_part_of(indexer, layer), Rows::kAll, queries,
                          columns.take(indexer.heads > 1 ? indexer.heads : 0), selection);
  return selection;
}

}  // namespace

TrialLayerPlan convolution_layer(Convolution shape, GateKind gate) {
  return [=](Backend& backend, int layer) mutable -> TrialLayer {
    shape.layer = layer;
    const int channels = shape.heads * shape.head_size;
    const auto taps = made_up_values(backend, shape.taps * channels, 1);
    const auto bias = shape.silu ? made_up_values(backend, channels, 2) : nullptr;
    return {"a convolution", {state_part(shape)}, channels, channels, [=, &backend](Tensor input, Tensor output) {
              backend.recurrent().convolve(shape, *taps, bias.get(), input, output);
              backend.recurrent().gate(gate, input, output);
            }};
  };
}

TrialLayerPlan recurrence_layer(Recurrence shape, RecurrenceKind kind, DecayForm form) {
  return [=](Backend& backend, int layer) mutable -> TrialLayer {
    shape.layer = layer;
    const int keys = shape.key_heads * shape.key_size;
    const int values = shape.heads * shape.value_size;
    const int steps = shape.heads * (kind == RecurrenceKind::kKda ? shape.key_size : 1);
    const auto rates = made_up_values(backend, shape.heads, 1);
    const auto biases = made_up_values(backend, steps, 2);
    const auto run = [=, &backend](Tensor input, Tensor output) {
      ColumnDealer columns(input);
      const RecurrenceInput parts{columns.take(keys), columns.take(keys), columns.take(values), columns.take(steps)};
      const Decay decay{form, rates.get(), biases.get()};
      if (kind == RecurrenceKind::kMamba2) {
        backend.recurrent().scan(shape, decay, parts, *rates, output);
      } else {
        backend.recurrent().delta_rule(shape, decay, parts, columns.take(shape.heads), output);
      }
    };
    return {fmt::format("a recurrence with keys of {}", shape.key_size),
            {state_part(shape)},
            2 * keys + values + steps + shape.heads,
            values,
            run};
  };
}

TrialLayerPlan latent_layer(const LatentTrialShape& shape) {
  return [=](Backend& backend, int layer) -> TrialLayer {
    LatentOps& ops = backend.latent();
    const bool pools = shape.pooled_tokens > 0;
    const LatentPart part{layer, "latent", shape.size, 1, shape.window};
    const int pooled_inputs = pools ? (shape.overlapping ? 2 : 1) * shape.size : 0;
    const auto biases = shape.overlapping ? made_up_values(backend, shape.pooled_tokens * pooled_inputs, 1) : nullptr;
    const auto sinks = pools ? made_up_values(backend, shape.heads, 2) : nullptr;
    const std::shared_ptr<const Norm> norm = random_norm(backend, shape.size, 1);
    const std::shared_ptr<const Rope> rope = backend.load_rope(std::array{1.0F, 0.3F, 0.01F}, 1);
    const Pooling pooling{{layer, "pooled", shape.size, shape.pooled_tokens},
                          shape.overlapping,
                          biases.get(),
                          {shape.size, norm.get(), rope.get(), shape.size - 6, /*interleaved=*/true}};
    std::vector<Part> parts{ops.cache_part(part)};
    if (pools) parts.insert(parts.end(), {ops.cache_part(pooling.part), ops.cache_part(pooling)});
    if (shape.indexer.heads > 0) parts.push_back(ops.cache_part(index_part_of(shape.indexer, layer)));
    const auto run = [=, &backend, &ops, owned = std::tuple(biases, norm, rope)](Tensor input, Tensor output) {
      ColumnDealer columns(input);
      LatentAttention attention{
          shape.heads, shape.value_size, 6 / std::sqrt(static_cast<float>(shape.size)), {{part}}, sinks.get()};
      ops.write(part, columns.take(shape.size));
      const Tensor selection = run_indexer(backend, shape.indexer, layer, columns);
      if (pools) {
        const Tensor values = columns.take(pooled_inputs);
        ops.pool(pooling, values, columns.take(shape.overlapping ? pooled_inputs : 0));
        attention.sources.push_back({pooling.part, selection});
      } else {
        attention.sources.front() = {part, selection, shape.indexer.group_size, shape.indexer.group_size > 1};
      }
      ops.attend(attention, Rows::kAll, columns.take(shape.heads * shape.size), output);
    };
    return {fmt::format("attention to latents of {}", shape.size), parts,
            (1 + shape.heads) * shape.size + 2 * pooled_inputs + inputs_of(shape.indexer),
            shape.heads * shape.value_size, run};
  };
}

TrialLayerPlan sparse_layer(const Attention& shape, TrialIndexer indexer) {
  return [=](Backend& backend, int layer) -> TrialLayer {
    Attention attention = shape;
    attention.layer = layer;
    attention.scale = 6 / std::sqrt(static_cast<float>(shape.head_size));
    const int keys = shape.kv_heads * shape.head_size;
    const int outputs = shape.heads * shape.head_size;
    std::vector<Part> parts = backend.cache_parts(attention);
    if (indexer.heads > 0) parts.push_back(backend.latent().cache_part(index_part_of(indexer, layer)));
    const auto run = [=, &backend](Tensor input, Tensor output) {
      ColumnDealer columns(input);
      const Tensor queries = columns.take(outputs);
      const Tensor own_keys = columns.take(keys);
      backend.write_cache(attention, own_keys, columns.take(keys));
      if (indexer.heads > 0) {
        backend.sparse().attend_groups(attention, Rows::kAll, run_indexer(backend, indexer, layer, columns),
                                       indexer.group_size, queries, output);
        return;
      }
      backend.sparse().write_index(attention, columns.take(attention.index.head_size));
      backend.sparse().attend(attention, Rows::kAll, columns.take(attention.kv_heads * attention.index.head_size),
                              queries, output);
    };
    return {fmt::format("sparse attention with heads of {}", shape.head_size), parts,
            outputs + 2 * keys + (1 + shape.kv_heads) * shape.index.head_size + inputs_of(indexer), outputs, run};
  };
}

TrialLayerPlan head_product_layer(int heads, int inputs, int outputs, int copied) {
  return [=](Backend& backend, int /*layer*/) -> TrialLayer {
    const auto matrices = std::make_shared<std::vector<std::unique_ptr<Linear>>>(heads);
    for (int head = 0; head < heads; ++head) {
      (*matrices)[head] = backend.load_linear({.weights = {random_source(outputs, inputs, head, 0.2F)}});
    }
    const int columns = heads * (inputs + copied);
    const std::shared_ptr<const Norm> norm = random_norm(backend, columns, 1);
    const auto biases = made_up_values(backend, columns, 2);
    return {
        "the product of heads", {}, columns, heads * (outputs + copied), [=, &backend](Tensor input, Tensor output) {
          backend.latent().center_and_normalize(*norm, *biases, input);
          backend.latent().project_heads(*matrices, input, output);
        }};
  };
}

TrialLayerPlan strand_layer(int strands, int size, bool mixes) {
  return [=](Backend& backend, int /*layer*/) -> TrialLayer {
    const int logits = strands * (mixes ? strands + 2 : 1);
    const auto scales = made_up_values(backend, mixes ? 3 : 1, 1);
    const auto biases = made_up_values(backend, logits, 2);
    const auto run = [=, &backend](Tensor input, Tensor output) {
      HyperOps& ops = backend.hyper();
      ColumnDealer columns(input);
      const Tensor weights = columns.take(logits);
      const Tensor queries = columns.take(strands * size);
      const Tensor keys = columns.take(strands * size);
      ColumnDealer results(output);
      const Tensor collapsed = results.take(size);
      const Tensor mixed = results.take(strands * size);
      ops.weigh({strands, 3, 1e-6F}, *scales, *biases, weights);
      ops.collapse(weights.slice_columns(0, strands), keys, collapsed);
      ops.gate_by_agreement(collapsed, queries, keys);
      backend.scale(queries, 1, mixed, /*accumulate=*/false);
      ops.inject(collapsed, weights.slice_columns(mixes ? strands : 0, strands),
                 mixes ? weights.slice_columns(2 * strands, strands * strands) : Tensor{}, mixed);
      backend.scale(keys, 1, mixed, /*accumulate=*/true);
    };
    return {"the mixing of strands", {}, logits + 2 * strands * size, (1 + strands) * size, run};
  };
}

// A convolution's state would bring the earlier tokens. Here each column has the token itself.
TrialLayerPlan ngram_layer() {
  return [](Backend& backend, int /*layer*/) -> TrialLayer {
    constexpr int kSize = 5;
    constexpr Range kHeld{3, 27};
    const std::shared_ptr<const Linear> table =
        backend.load_linear({.weights = {random_source(kHeld.size(), kSize, 1)}});
    const std::array<NgramHash, 2> heads{
        {{{0x123456789ab, 0x3579bdf13}, 2, 2, 3, 11}, {{5, 0x7654321fed, 77}, 3, 2, 14, 13}}};
    return {"the n-gram embedding", {}, 3, 2 * kSize, [=, &backend](Tensor input, Tensor output) {
              const Tensor ids = backend.buffer(3, 2, input.rows, DType::kInt32);
              backend.hyper().repeat_tokens(2, input);
              backend.hyper().hash_ngrams(heads, input, ids);
              for (int head = 0; head < 2; ++head) {
                backend.look_up(*table, kHeld, ids.slice_rows(head, 1), output.slice_columns(head * kSize, kSize));
              }
            }};
  };
}

std::vector<TrialLayerPlan> small_mixer_layers() {
  return {convolution_layer({.name = "inputs", .heads = 2, .head_size = 5, .taps = 4, .silu = true}, GateKind::kSilu),
          recurrence_layer({0, 1, 1, 12, 20}, RecurrenceKind::kDeltaNet),
          recurrence_layer({0, 1, 1, 128, 8}, RecurrenceKind::kKda),
          recurrence_layer({0, 1, 1, 130, 8}, RecurrenceKind::kMamba2),
          latent_layer({.heads = 1, .size = 576, .value_size = 512}),
          latent_layer({1, 24, 24, /*window=*/5, /*pooled_tokens=*/4, /*overlapping=*/true, {2, 136, 7, 4}}),
          sparse_layer({.heads = 2, .kv_heads = 1, .head_size = 24, .index = {16, 8, 4, 1}}),
          sparse_layer({.heads = 1, .kv_heads = 1, .head_size = 136, .index = {16, 32, 1, 0}}),
          head_product_layer(2, 24, 16, 6),
          strand_layer(3, 10, /*mixes=*/true),
          ngram_layer()};
}

}  // namespace estafet::cuda
