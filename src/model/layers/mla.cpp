#include "model/layers/mla.h"

#include <utility>
#include <vector>

#include "backend/latent_ops.h"
#include "model/layers/projection.h"
#include "model/layers/sources.h"
#include "model/layers/transposed.h"

namespace estafet {
namespace {

class Mla final : public Mixer {
 public:
  Mla(const Loader& loader, const MlaSpec& spec, int layer)
      : spec_(spec),
        own_(loader.own_heads(spec.heads, "attention heads")),
        part_{layer, "latent", spec.latent_size + spec.shared_key_size} {
    loader.record(spec.heads, spec.own_key_size, spec.scale, spec.interleaved, spec.borrows_selection,
                  spec.attends_to_tail);
    loader.cost().contexts.push_back({static_cast<double>(spec.heads) * (part_.size + spec.latent_size),
                                      static_cast<double>(part_.size),
                                      spec.indexer ? spec.indexer->kept * group_size() : 0});
    load_queries(loader);
    const RowSelection rows{"kv_a_proj_with_mqa", part_.size, {{0, part_.size}}, /*sensitive=*/true};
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

  // Carries the queries, and then what any indexer does.
  Tensor write_cache(Pass& pass, BlockInput input) const override {
    Backend& backend = pass.backend();
    const int tokens = input.values.rows;
    const Tensor rows = pass.buffer(tokens, part_.size);
    const Tensor latents = rows.slice_columns(0, spec_.latent_size);
    backend.linear(*latent_, input.values, rows, {.input_norm = input.norm});
    backend.normalize(*latent_norm_, latents, latents, /*accumulate=*/false);
    backend.rotate(rotation_after(spec_.latent_size), rows);
    backend.latent().write(part_, rows);

    BlockInput query_input = input;
    if (spec_.query_rank > 0) {
      query_input = {pass.buffer(tokens, spec_.query_rank), query_norm_.get()};
      backend.linear(*query_down_, input.values, query_input.values, {.input_norm = input.norm});
    }
    const Tensor carried = pass.buffer(tokens, query_columns() + (indexer_ ? indexer_->carried_columns() : 0));
    const Tensor queries = carried.slice_columns(0, query_columns());
    backend.linear(*query_, query_input.values, queries, {.input_norm = query_input.norm});
    backend.rotate(rotation_after(spec_.own_key_size), queries);
    if (indexer_) indexer_->write_cache(pass, input, query_input, after_queries(carried));
    return carried;
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    LatentOps& operations = pass.backend().latent();
    LatentSource source{.part = part_, .group_size = group_size(), .tail = spec_.attends_to_tail};
    if (spec_.indexer)
      source.selection = indexer_ ? indexer_->select(pass, after_queries(carried)) : pass.shared_selection();
    const Tensor queries = pass.buffer(carried.rows, own_.size() * part_.size);
    const Tensor latents = pass.buffer(carried.rows, own_.size() * spec_.latent_size);
    const Tensor attended = pass.buffer(carried.rows, spec_.heads * spec_.value_size);
    operations.project_heads(keys_, carried.slice_columns(0, query_columns()), queries);
    operations.attend({own_.size(), spec_.latent_size, spec_.scale, {source}}, pass.rows(), queries, latents);
    operations.project_heads(values_, latents, pass.own_columns(attended));
    pass.gather_columns(attended);
    output_.run(pass, {attended}, output);
  }

 private:
  int key_size() const { return spec_.own_key_size + spec_.shared_key_size; }
  int group_size() const { return spec_.indexer ? spec_.indexer->group_size : 1; }
  int query_columns() const { return own_.size() * key_size(); }

  Rotation rotation_after(int plain) const {
    return {plain + spec_.shared_key_size, nullptr, rope_.get(), plain, spec_.interleaved};
  }

  Tensor after_queries(Tensor carried) const {
    return carried.slice_columns(query_columns(), carried.columns - query_columns());
  }

  void load_queries(const Loader& loader) {
    const int rank = spec_.query_rank;
    if (rank > 0) {
      query_down_ = loader.linear(loader.sources({{"q_a_proj", rank, {{0, rank}}}}, spec_.hidden_size, spec_.bias));
      query_norm_ = loader.norm("q_a_layernorm", rank, spec_.norm);
    }
    const RowSelection rows{
        rank > 0 ? "q_b_proj" : "q_proj", spec_.heads * key_size(), {elements_of(own_, key_size())}};
    query_ = loader.linear(loader.sources({rows}, rank > 0 ? rank : spec_.hidden_size, false));
  }

  void load_heads(const Loader& loader) {
    const int size = spec_.own_key_size + spec_.value_size;
    const TensorSource both = loader.tensor("kv_b_proj.weight", {int64_t{spec_.heads} * size, spec_.latent_size});
    keys_.reserve(own_.size());
    values_.reserve(own_.size());
    for (int first = own_.begin * size; first < own_.end * size; first += size) {
      const int middle = first + spec_.own_key_size;
      keys_.push_back(loader.linear({.weights = {transposed(slice_rows(both, {first, middle}))}, .sensitive = {0}}));
      values_.push_back(loader.linear({.weights = {slice_rows(both, {middle, first + size})}, .sensitive = {0}}));
    }
  }

  MlaSpec spec_;
  Range own_;  // heads
  LatentPart part_;
  std::unique_ptr<Linear> query_down_;  // these two are null without a query rank
  std::unique_ptr<Norm> query_norm_;
  std::unique_ptr<Linear> query_;
  std::unique_ptr<Linear> latent_;
  std::unique_ptr<Norm> latent_norm_;
  std::vector<std::unique_ptr<Linear>> keys_;  // by head
  std::vector<std::unique_ptr<Linear>> values_;
  std::shared_ptr<const Rope> rope_;  // may be null
  std::optional<Indexer> indexer_;
  Projection output_;
};

}  // namespace

std::unique_ptr<Mixer> load_mla(const Loader& loader, const MlaSpec& spec, int layer) {
  return std::make_unique<Mla>(loader, spec, layer);
}

}  // namespace estafet
