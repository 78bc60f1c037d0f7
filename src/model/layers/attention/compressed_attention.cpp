#include "model/layers/attention/compressed_attention.h"

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "model/layers/attention/mla.h"
#include "model/layers/projection.h"
#include "model/loading/sources.h"

// Each tensor has transformers' name first, and then DeepSeek's.

namespace estafet {
namespace {

class CompressedAttention final : public Mixer {
 public:
  CompressedAttention(const Loader& loader, const CompressedAttentionSpec& spec, int layer)
      : spec_(spec), own_(loader.own_heads(spec.heads, "attention heads")), rope_(loader.rope(spec.rope)) {
    const int size = spec.head_size;
    loader.require_at_most(&Capabilities::most_latent_value_elements, size, "attention heads");
    loader.record(spec.heads, spec.window);
    loader.cost().add_mixer(int64_t{2} * spec.heads * size);
    add_cost(loader, 1, spec.window);
    const std::string query_norm = loader.spelling({"q_a_norm", "q_norm"});
    queries_ = LatentQueries(
        loader, {spec.hidden_size, spec.query_rank, spec.heads, size, /*bias=*/false, query_norm, spec.norm}, own_);
    query_form_ = form_of(size, loader.unweighted_norm(size, spec.norm.epsilon));
    window_ = {.part = {.layer = layer, .name = "window", .size = size, .window = spec.window},
               .projection = loader.whole_linear(loader.spelling({"kv_proj", "wkv"}), size, spec.hidden_size, true),
               .form = normalized_form(loader, size)};
    if (spec.tokens_per_row > 0) {
      loader.record_pooling(spec.tokens_per_row);
      add_cost(loader, spec.tokens_per_row, spec.indexer ? spec.indexer->kept : 0);
      compressed_ = load_compressor(loader.under("compressor"), {layer, "compressed", size, spec.tokens_per_row});
    }
    if (spec.indexer) indexer_ = load_indexer(loader, *spec.indexer, layer);
    sinks_ = loader.values(loader.elements(loader.spelling({"sinks", "attn_sink"}, ""), spec.heads, own_));
    load_outputs(loader);
  }

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    std::vector<PartShare> shares;
    window_.add_cache_parts(backend, shares);
    if (compressed_) compressed_->add_cache_parts(backend, shares);
    if (indexer_) indexer_->keys().add_cache_parts(backend, shares);
    return shares;
  }

  Tensor write_cache(Pass& pass, BlockInput input) const override {
    window_.write(pass, input);
    if (compressed_) compressed_->write(pass, input);
    return queries_.run(pass, input, query_form_.rotation(), indexer_);
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    Backend& backend = pass.backend();
    const int size = spec_.head_size;
    LatentAttention attention{
        own_.size(), size, static_cast<float>(1 / std::sqrt(size)), {{window_.part}}, sinks_.get()};
    if (compressed_) {
      attention.sources.push_back(
          {compressed_->part, indexer_ ? indexer_->select(pass, queries_.index_queries_in(carried)) : Tensor{}});
    }
    const Tensor attended = pass.buffer(carried.rows, spec_.heads * size);
    const Tensor own = pass.ranks().own_columns(attended);
    backend.latent().attend(attention, pass.rows(), queries_.queries_in(carried), own);
    // A cached row is both key and value, so the rope has turned the values by their positions. Turning the result back
    // by the token's own position leaves each turned by its distance alone.
    Rotation undoing = form_of(size, nullptr).rotation();
    undoing.backwards = true;
    undoing.rows = pass.rows();
    backend.rotate(undoing, own);
    output_.run(pass, {project_groups(pass, attended)}, output);
  }

 private:
  // Ranks that do not divide the groups each project them all.
  Tensor project_groups(Pass& pass, Tensor attended) const {
    const Tensor projected = pass.buffer(attended.rows, spec_.output_groups * spec_.output_rank);
    if (count_of(groups_) == spec_.output_groups) {
      pass.ranks().gather_columns(attended);
      pass.backend().latent().project_heads(groups_, attended, projected);
    } else {
      pass.backend().latent().project_heads(groups_, pass.ranks().own_columns(attended),
                                            pass.ranks().own_columns(projected));
      pass.ranks().gather_columns(projected);
    }
    return projected;
  }

  HeadForm form_of(int size, std::unique_ptr<Norm> norm) const {
    return {size, std::move(norm), rope_, size - spec_.rope.turned(), /*interleaved=*/true};
  }

  HeadForm normalized_form(const Loader& loader, int size) const {
    return form_of(size, loader.norm(loader.spelling({"kv_norm", "norm"}), size, spec_.norm));
  }

  void add_cost(const Loader& loader, int tokens_per_row, int most_rows) const {
    const double values = static_cast<double>(spec_.head_size) / tokens_per_row;
    loader.cost().contexts.push_back({2 * values * spec_.heads, values, most_rows * tokens_per_row});
  }

  CachedRows load_compressor(const Loader& loader, const LatentPart& part) const {
    const bool overlapping = spec_.indexer.has_value();
    const int size = overlapping ? 2 * part.size : part.size;
    const RowSelection values = all_rows(loader.spelling({"kv_proj", "wkv"}), size, /*sensitive=*/true);
    const RowSelection gates = all_rows(loader.spelling({"gate_proj", "wgate"}), size, /*sensitive=*/true);
    const std::string biases = loader.spelling({"position_bias", "ape"}, "");
    return {.part = part,
            .projection = loader.linear(loader.sources({values, gates}, spec_.hidden_size)),
            .gate_biases = loader.values(loader.tensor(biases, {part.tokens_per_row, size})),
            .overlapping = overlapping,
            .form = normalized_form(loader, part.size)};
  }

  Indexer load_indexer(const Loader& loader, const IndexerSpec& spec, int layer) const {
    const std::string queries = loader.spelling({"compressor.indexer.q_b_proj", "indexer.wq_b"});
    const std::string weights = loader.spelling({"compressor.indexer.scorer.weights_proj", "indexer.weights_proj"});
    const bool inside = loader.has("compressor.indexer.position_bias");
    return {loader, spec, load_weighted_queries(loader, spec, queries, weights, form_of(spec.head_size, nullptr)),
            load_compressor(loader.under(inside ? "compressor.indexer" : "indexer.compressor"), spec.key_part(layer))};
  }

  void load_outputs(const Loader& loader) {
    const int groups = spec_.output_groups;
    const int ranks = groups * spec_.output_rank;
    const Place place = loader.sharding().tensor;
    const Range held = groups % place.count == 0 ? place.share_of(groups) : Range{0, groups};
    const TensorSource all = loader.tensor(loader.spelling({"o_a_proj", "wo_a"}) + ".weight",
                                           {ranks, spec_.heads * spec_.head_size / groups});
    groups_.reserve(held.size());
    for (int group = held.begin; group < held.end; ++group) {
      groups_.push_back(
          loader.linear({.weights = {slice_rows(all, elements_of({group, group + 1}, spec_.output_rank))}}));
    }
    output_ = Projection(loader, loader.spelling({"o_b_proj", "wo_b"}), spec_.hidden_size, ranks);
  }

  CompressedAttentionSpec spec_;
  Range own_;  // heads
  std::shared_ptr<const Rope> rope_;
  LatentQueries queries_;
  HeadForm query_form_;
  CachedRows window_;
  std::optional<CachedRows> compressed_;
  std::optional<Indexer> indexer_;
  std::unique_ptr<Values> sinks_;
  std::vector<std::unique_ptr<Linear>> groups_;
  Projection output_;
};

}  // namespace

Plan<Mixer> plan_compressed_attention(const CompressedAttentionSpec& spec) {
  return [spec](const Loader& loader, int layer) {
    const Loader block = loader.under(loader.has("self_attn.sinks") ? "self_attn" : "attn");
    return std::make_unique<CompressedAttention>(block, spec, layer);
  };
}

}  // namespace estafet
