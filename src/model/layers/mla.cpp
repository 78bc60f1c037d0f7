#include "model/layers/mla.h"

#include <utility>
#include <vector>

#include "backend/latent_ops.h"
#include "model/layers/projection.h"
#include "model/layers/sources.h"
#include "model/layers/transposed.h"

namespace estafet {
namespace {

// The rows of heads that have `plain` elements and then those that the rope turns. The backend turns an element of the
// first half with one of the second, so interleaved ones are loaded in that order, which changes no score.
std::vector<Range> rows_in_rope_order(const MlaSpec& spec, Range heads, int plain) {
  const int size = plain + spec.shared_key_size;
  if (!spec.interleaved) return {elements_of(heads, size)};
  std::vector<Range> rows;
  for (int first = heads.begin * size; first < heads.end * size; first += size) {
    rows.push_back({first, first + plain});
    for (const int parity : {0, 1}) {
      for (int row = first + plain + parity; row < first + size; row += 2) rows.push_back({row, row + 1});
    }
  }
  return rows;
}

class Mla final : public Mixer {
 public:
  Mla(const Loader& loader, const MlaSpec& spec, int layer)
      : spec_(spec),
        own_(loader.own_heads(spec.heads, "attention heads")),
        part_{layer, "latent", spec.latent_size + spec.shared_key_size} {
    loader.record(spec.heads, spec.own_key_size, spec.scale, spec.interleaved);
    loader.cost().contexts.push_back({static_cast<double>(spec.heads) * (part_.size + spec.latent_size),
                                      static_cast<double>(part_.size), spec.indexer ? spec.indexer->kept : 0});
    load_queries(loader);
    const RowSelection rows{"kv_a_proj_with_mqa", part_.size, rows_in_rope_order(spec, {0, 1}, spec.latent_size),
                            /*sensitive=*/true};
    latent_ = loader.linear(loader.sources({rows}, spec.hidden_size, spec.bias));
    latent_norm_ = loader.norm("kv_a_layernorm", spec.latent_size, spec.norm);
    load_heads(loader);
    output_ = Projection(loader, "o_proj", spec.hidden_size, spec.heads * spec.value_size, spec.bias);
    if (spec.rope) rope_ = loader.rope(*spec.rope);
    if (spec.indexer) indexer_.emplace(loader.under("indexer"), *spec.indexer, rope_, layer);
  }

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    const LatentOps& operations = backend.latent();
    std::vector<Part> parts{operations.cache_part(part_)};
    if (indexer_) parts.push_back(operations.cache_part(indexer_->part()));
    return whole_shares(parts);
  }

  // Carries the queries, and then what any indexer does.
  Tensor write_cache(Pass& pass, BlockInput input) const override {
    Backend& backend = pass.backend();
    const int tokens = input.values.rows;
    const Tensor rows = pass.buffer(tokens, part_.size);
    const Tensor latents = rows.slice_columns(0, spec_.latent_size);
    backend.linear(*latent_, input.values, rows, {.input_norm = input.norm});
    backend.normalize(*latent_norm_, latents, latents, /*accumulate=*/false);
    backend.rotate({.head_size = part_.size, .rope = rope_.get(), .first = spec_.latent_size}, rows);
    backend.latent().write(part_, rows);

    BlockInput query_input = input;
    if (spec_.query_rank > 0) {
      query_input = {pass.buffer(tokens, spec_.query_rank), query_norm_.get()};
      backend.linear(*query_down_, input.values, query_input.values, {.input_norm = input.norm});
    }
    const Tensor carried = pass.buffer(tokens, query_columns() + (indexer_ ? indexer_->carried_columns() : 0));
    const Tensor queries = carried.slice_columns(0, query_columns());
    backend.linear(*query_, query_input.values, queries, {.input_norm = query_input.norm});
    backend.rotate({.head_size = key_size(), .rope = rope_.get(), .first = spec_.own_key_size}, queries);
    if (indexer_) indexer_->write_cache(pass, input, query_input, after_queries(carried));
    return carried;
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    LatentOps& operations = pass.backend().latent();
    const Tensor selection = indexer_ ? indexer_->select(pass, after_queries(carried)) : Tensor{};
    const Tensor queries = pass.buffer(carried.rows, own_.size() * part_.size);
    const Tensor latents = pass.buffer(carried.rows, own_.size() * spec_.latent_size);
    const Tensor attended = pass.buffer(carried.rows, spec_.heads * spec_.value_size);
    operations.project_heads(keys_, carried.slice_columns(0, query_columns()), queries);
    operations.attend({own_.size(), spec_.latent_size, spec_.scale, {{part_, selection}}}, pass.rows(), queries,
                      latents);
    operations.project_heads(values_, latents, pass.own_columns(attended));
    pass.gather_columns(attended);
    output_.run(pass, {attended}, output);
  }

 private:
  int key_size() const { return spec_.own_key_size + spec_.shared_key_size; }
  int query_columns() const { return own_.size() * key_size(); }

  Tensor after_queries(Tensor carried) const {
    return carried.slice_columns(query_columns(), carried.columns - query_columns());
  }

  void load_queries(const Loader& loader) {
    const int rank = spec_.query_rank;
    if (rank > 0) {
      query_down_ = loader.linear(loader.sources({{"q_a_proj", rank, {{0, rank}}}}, spec_.hidden_size, spec_.bias));
      query_norm_ = loader.norm("q_a_layernorm", rank, spec_.norm);
    }
    const RowSelection rows{rank > 0 ? "q_b_proj" : "q_proj", spec_.heads * key_size(),
                            rows_in_rope_order(spec_, own_, spec_.own_key_size)};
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
