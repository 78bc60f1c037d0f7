#include "model/layers/attention/self_attention.h"

#include <span>

#include "model/layers/attention/sparse_attention.h"
#include "model/layers/projection.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

class SelfAttention final : public Mixer {
 public:
  SelfAttention(const Loader& loader, const AttentionSpec& spec, int layer)
      : heads_(spec.heads), kv_heads_(spec.kv_heads), gated_(spec.output_gate) {
    const int size = spec.head_size;
    const Range own = loader.own_heads(heads_, "attention heads");
    own_kv_ = loader.own_or_shared_heads(kv_heads_, "KV heads");
    shape_ = {layer, own.size(), own_kv_.size(), size, spec.scale, spec.window, spec.index};
    loader.record(heads_, kv_heads_, spec.scale, spec.window, gated_);
    if (spec.rope) rope_ = loader.rope(*spec.rope);
    sparse_ = load_sparse_attention(loader, spec, own_kv_, rope_, layer);
    loader.require_attention(shape_);
    const int most_tokens = sparse_ ? sparse_->most_tokens() : spec.window;
    loader.cost().contexts.push_back({2.0 * heads_ * size, 2.0 * kv_heads_ * size, most_tokens});

    RowSelection queries{"q_proj", heads_ * size, {elements_of(own, size)}};
    if (gated_) {
      queries = {"q_proj", 2 * heads_ * size, piece_of_each(own, 2 * size, {0, size})};
      for (const Range gate : piece_of_each(own, 2 * size, {size, 2 * size})) queries.rows.push_back(gate);
    }
    const Range kv_rows = elements_of(own_kv_, size);
    qkv_ = loader.linear(loader.sources(
        {queries, {"k_proj", kv_heads_ * size, {kv_rows}}, {"v_proj", kv_heads_ * size, {kv_rows}, /*sensitive=*/true}},
        spec.hidden_size, spec.qkv_bias));
    output_ = Projection(loader, spec.output, spec.hidden_size, heads_ * size, spec.output_bias);
    if (spec.head_norms) {
      query_norm_ = loader.norm(spec.query_norm, size, *spec.head_norms);
      key_norm_ = loader.norm(spec.key_norm, size, *spec.head_norms);
    }
  }

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    std::vector<PartShare> shares = whole_shares(backend.cache_parts(shape_));
    for (PartShare& keys_or_values : std::span(shares).first(2)) {
      keys_or_values.part.heads = kv_heads_;
      keys_or_values.heads = own_kv_;
    }
    if (sparse_) sparse_->add_cache_parts(backend, shares);
    return shares;
  }

  // Carries any index queries, the queries, and then any gates.
  Tensor write_cache(Pass& pass, BlockInput input) const override {
    Backend& backend = pass.backend();
    const int indexed = sparse_ ? sparse_->columns() : 0;
    const int carried = (gated_ ? 2 : 1) * query_size();
    const int kv_size = shape_.kv_heads * shape_.head_size;
    const Tensor all = pass.buffer(input.values.rows, indexed + carried + 2 * kv_size);
    const Tensor qkv = all.slice_columns(indexed, carried + 2 * kv_size);
    const Tensor keys = qkv.slice_columns(carried, kv_size);

    backend.linear(*qkv_, input.values, qkv, {.input_norm = input.norm});
    backend.rotate({shape_.head_size, query_norm_.get(), rope_.get()}, qkv.slice_columns(0, query_size()));
    backend.rotate({shape_.head_size, key_norm_.get(), rope_.get()}, keys);
    backend.write_cache(shape_, keys, qkv.slice_columns(carried + kv_size, kv_size));
    if (sparse_) sparse_->write_cache(pass, shape_, input, all.slice_columns(0, indexed));
    return all.slice_columns(indexed - index_query_size(), index_query_size() + carried);
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    Backend& backend = pass.backend();
    const int columns = heads_ * shape_.head_size;
    const Tensor attended = gated_ ? pass.buffer(carried.rows, columns) : pass.product_input(carried.rows, columns);
    const Tensor own = pass.ranks().own_columns(attended);
    const Tensor queries = carried.slice_columns(index_query_size(), query_size());
    if (sparse_) {
      sparse_->attend(pass, shape_, carried.slice_columns(0, index_query_size()), queries, own);
    } else {
      backend.attend(shape_, pass.rows(), queries, own);
    }
    if (gated_) backend.multiply_by_sigmoid(carried.slice_columns(carried.columns - query_size(), query_size()), own);
    output_.gather_and_run(pass, attended, output);
  }

 private:
  int query_size() const { return shape_.heads * shape_.head_size; }
  int index_query_size() const { return sparse_ ? sparse_->query_columns() : 0; }

  int heads_;  // over all ranks
  int kv_heads_;
  bool gated_;
  Range own_kv_;
  Attention shape_;
  std::unique_ptr<Linear> qkv_;
  std::unique_ptr<Norm> query_norm_;  // these four may be null
  std::unique_ptr<Norm> key_norm_;
  std::shared_ptr<const Rope> rope_;
  std::unique_ptr<SparseAttention> sparse_;
  Projection output_;
};

}  // namespace

Plan<Mixer> plan_self_attention(const AttentionSpec& spec) { return plan_under<SelfAttention>("self_attn", spec); }

}  // namespace estafet
