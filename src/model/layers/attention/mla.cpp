#include "model/layers/attention/mla.h"

#include <vector>

#include "backend/latent_ops.h"
#include "model/layers/projection.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

class Mla final : public Mixer {
 public:
  Mla(const Loader& loader, const MlaSpec& spec, int layer)
      : spec_(spec),
        own_(loader.own_heads(spec.heads, "attention heads")),
        part_{layer, "latent", spec.latent_size + spec.shared_key_size} {
    loader.require_at_most(&Capabilities::most_latent_value_elements, spec.latent_size, "latents");
    loader.require_at_most(&Capabilities::most_latent_elements, part_.size, "latent keys");
    loader.require_at_most(&Capabilities::most_latent_value_elements, key_size(), "attention heads");
    loader.record(spec.heads, spec.own_key_size, spec.scale, spec.interleaved, spec.borrows_selection,
                  spec.attends_to_tail);
    loader.cost().add_mixer(int64_t{spec.heads} * (key_size() + part_.size + spec.latent_size));
    loader.cost().contexts.push_back({static_cast<double>(spec.heads) * (part_.size + spec.latent_size),
                                      static_cast<double>(part_.size),
                                      spec.indexer ? spec.indexer->kept * group_size() : 0});
    queries_ = LatentQueries(
        loader, {spec.hidden_size, spec.query_rank, spec.heads, key_size(), spec.bias, "q_a_layernorm", spec.norm},
        own_);
    const RowSelection rows = all_rows("kv_a_proj_with_mqa", part_.size, /*sensitive=*/true);
    latent_ = loader.linear(loader.sources({rows}, spec.hidden_size, spec.bias));
    latent_norm_ = loader.norm("kv_a_layernorm", spec.latent_size, spec.norm);
    load_heads(loader);
    output_ = Projection(loader, "o_proj", spec.hidden_size, spec.heads * spec.value_size, spec.bias);
    if (spec.rope) rope_ = loader.rope(*spec.rope);
    if (spec.indexer && !spec.borrows_selection) {
      indexer_ = load_weighted_indexer(loader.under("indexer"), *spec.indexer, rope_, layer);
    }
  }

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    std::vector<PartShare> shares{{backend.latent().cache_part(part_), {0, 1}}};
    if (indexer_) indexer_->keys().add_cache_parts(backend, shares);
    return shares;
  }

  Tensor write_cache(Pass& pass, BlockInput input) const override {
    Backend& backend = pass.backend();
    const Tensor rows = pass.buffer(input.values.rows, part_.size);
    const Tensor latents = rows.slice_columns(0, spec_.latent_size);
    backend.linear(*latent_, input.values, rows, {.input_norm = input.norm});
    backend.normalize(*latent_norm_, latents, latents, /*accumulate=*/false);
    if (rope_) backend.rotate(rotation_after(0), rows.slice_columns(spec_.latent_size, spec_.shared_key_size));
    backend.latent().write(part_, rows);
    return queries_.run(pass, input, rotation_after(spec_.own_key_size), indexer_);
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    LatentOps& operations = pass.backend().latent();
    LatentSource source{.part = part_, .group_size = group_size(), .tail = spec_.attends_to_tail};
    if (spec_.indexer) {
      source.selection =
          indexer_ ? indexer_->select(pass, queries_.index_queries_in(carried)) : pass.shared_selection();
    }
    const Tensor queries = pass.product_input(carried.rows, own_.size() * part_.size);
    const Tensor latents = pass.product_input(carried.rows, own_.size() * spec_.latent_size);
    const Tensor attended = pass.product_input(carried.rows, spec_.heads * spec_.value_size);
    operations.project_heads(keys_, queries_.queries_in(carried), queries);
    operations.attend({own_.size(), spec_.latent_size, spec_.scale, {source}}, pass.rows(), queries, latents);
    operations.project_heads(values_, latents, pass.ranks().own_columns(attended));
    output_.gather_and_run(pass, attended, output);
  }

 private:
  int key_size() const { return spec_.own_key_size + spec_.shared_key_size; }
  int group_size() const { return spec_.indexer ? spec_.indexer->group_size : 1; }

  Rotation rotation_after(int plain) const {
    return {plain + spec_.shared_key_size, nullptr, rope_.get(), plain, spec_.interleaved};
  }

  // GGUF has the two parts of kv_b_proj apart, and the keys already transposed.
  void load_heads(const Loader& loader) {
    const int key = spec_.own_key_size;
    const int size = key + spec_.value_size;
    const bool apart = loader.spelling({"kv_b_proj", "k_b_proj"}) == "k_b_proj";
    const TensorSource keys = apart
                                  ? loader.tensor("k_b_proj.weight", {spec_.heads, spec_.latent_size, key})
                                  : loader.tensor("kv_b_proj.weight", {int64_t{spec_.heads} * size, spec_.latent_size});
    const TensorSource values =
        apart ? loader.tensor("v_b_proj.weight", {spec_.heads, spec_.value_size, spec_.latent_size}) : keys;
    const auto load = [&](const TensorSource& source) {
      return loader.linear({.weights = {source}, .sensitive = {0}});
    };
    keys_.reserve(own_.size());
    values_.reserve(own_.size());
    for (int head = own_.begin; head < own_.end; ++head) {
      const int first = head * size;
      keys_.push_back(load(apart ? slice_rows(keys, elements_of({head, head + 1}, spec_.latent_size))
                                 : transposed(slice_rows(keys, {first, first + key}))));
      values_.push_back(load(slice_rows(
          values, apart ? elements_of({head, head + 1}, spec_.value_size) : Range{first + key, first + size})));
    }
  }

  MlaSpec spec_;
  Range own_;  // heads
  LatentPart part_;
  LatentQueries queries_;
  std::unique_ptr<Linear> latent_;
  std::unique_ptr<Norm> latent_norm_;
  std::vector<std::unique_ptr<Linear>> keys_;  // by head
  std::vector<std::unique_ptr<Linear>> values_;
  std::shared_ptr<const Rope> rope_;  // may be null
  std::optional<Indexer> indexer_;
  Projection output_;
};

}  // namespace

Plan<Mixer> plan_mla(const MlaSpec& spec) { return plan_under<Mla>("self_attn", spec); }

LatentQueries::LatentQueries(const Loader& loader, const LatentQuerySpec& spec, Range own_heads)
    : rank_(spec.rank), columns_(own_heads.size() * spec.head_size) {
  if (rank_ > 0) {
    const RowSelection rows = all_rows(loader.spelling({"q_a_proj", "wq_a"}), rank_);
    down_ = loader.linear(loader.sources({rows}, spec.hidden_size, spec.bias));
    norm_ = loader.norm(spec.norm_name, rank_, spec.norm);
  }
  const RowSelection rows{rank_ > 0 ? loader.spelling({"q_b_proj", "wq_b"}) : "q_proj",
                          spec.heads * spec.head_size,
                          {elements_of(own_heads, spec.head_size)}};
  up_ = loader.linear(loader.sources({rows}, rank_ > 0 ? rank_ : spec.hidden_size));
}

Tensor LatentQueries::run(Pass& pass, BlockInput input, const Rotation& rotation,
                          const std::optional<Indexer>& indexer) const {
  Backend& backend = pass.backend();
  const int tokens = input.values.rows;
  BlockInput source = input;
  if (rank_ > 0) {
    source = {pass.buffer(tokens, rank_), norm_.get()};
    backend.linear(*down_, input.values, source.values, {.input_norm = input.norm});
  }
  const Tensor carried = pass.buffer(tokens, columns_ + (indexer ? indexer->carried_columns() : 0));
  backend.linear(*up_, source.values, queries_in(carried), {.input_norm = source.norm});
  backend.rotate(rotation, queries_in(carried));
  if (indexer) indexer->write_cache(pass, input, source, index_queries_in(carried));
  return carried;
}

}  // namespace estafet
