#include "model/layers/attention/self_attention.h"

#include <span>

#include "model/layers/attention/sparse_attention.h"
#include "model/layers/norms.h"
#include "model/layers/projection.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

// A mechanism joins the identity only if the layer has it, so adding a new one leaves other models' identities alone.
void record_mechanisms(const Loader& loader, const AttentionSpec& spec) {
  if (spec.whole_norms) loader.record("whole norms");
  if (spec.interleaved_rope) loader.record("interleaved");
  if (spec.keys_as_values) loader.record("keys as values");
  if (spec.kv_layer) loader.record("KV of", *spec.kv_layer);
  if (spec.chunked) loader.record("chunked");
  if (spec.softcap != 0) loader.record("softcap", spec.softcap);
  if (const Temperature& temperature = spec.temperature; temperature.growth != 0) {
    loader.record("temperature", temperature.growth, temperature.period, temperature.offset);
  }
}

// This rank's queries and any gates, and then such keys and values as the layer projects.
LinearSource attention_inputs(const Loader& loader, const AttentionSpec& spec, Range own, Range own_kv) {
  const int size = spec.head_size;
  RowSelection queries{"q_proj", spec.heads * size, {elements_of(own, size)}};
  const RowSelection keys{"k_proj", spec.kv_heads * size, {elements_of(own_kv, size)}, spec.keys_as_values};
  const RowSelection values{"v_proj", keys.outputs, keys.rows, /*sensitive=*/true};
  if (!spec.fused.empty()) {
    const Range key_rows = shifted(keys.rows.front(), queries.outputs);
    const RowSelection all{spec.fused,
                           queries.outputs + 2 * keys.outputs,
                           {queries.rows.front(), key_rows, shifted(key_rows, keys.outputs)}};
    LinearSource source = loader.fused_sources(all, spec.hidden_size, spec.qkv_bias);
    source.sensitive = {2};
    source.clues.reader = slice_rows(source.wholes.front(), {all.outputs - keys.outputs, all.outputs});
    return source;
  }
  if (spec.output_gate) {
    queries = {"q_proj", 2 * spec.heads * size, piece_of_each(own, 2 * size, {0, size})};
    for (const Range gate : piece_of_each(own, 2 * size, {size, 2 * size})) queries.rows.push_back(gate);
  }
  if (spec.kv_layer) return loader.sources({queries}, spec.hidden_size, spec.qkv_bias);
  const int inputs = spec.input_size > 0 ? spec.input_size : spec.hidden_size;
  LinearSource source = spec.keys_as_values ? loader.sources({queries, keys}, spec.hidden_size, spec.qkv_bias)
                                            : loader.sources({queries, keys, values}, inputs, spec.qkv_bias);
  // Training leaves small weights on large inputs only in the values' projection: see InputClues.
  source.clues.reader = source.wholes.back();
  return source;
}

class SelfAttention final : public Mixer {
 public:
  SelfAttention(const Loader& loader, const AttentionSpec& spec, int layer) : spec_(spec) {
    const int size = spec.head_size;
    const Range own = loader.own_heads(spec.heads, "attention heads");
    own_kv_ = loader.own_or_shared_heads(spec.kv_heads, "KV heads");
    if (spec.sinks) sinks_ = loader.values(loader.elements("sinks", spec.heads, own));
    shape_ = {.layer = spec.kv_layer.value_or(layer),
              .heads = own.size(),
              .kv_heads = own_kv_.size(),
              .head_size = size,
              .scale = spec.scale,
              .window = spec.window,
              .index = spec.index,
              .chunked = spec.chunked,
              .softcap = spec.softcap,
              .sinks = sinks_.get()};
    loader.record(spec.heads, spec.kv_heads, spec.scale, spec.window, spec.output_gate);
    record_mechanisms(loader, spec);
    if (spec.rope) rope_ = loader.rope(*spec.rope);
    sparse_ = load_sparse_attention(loader, spec, own_kv_, rope_, layer);
    const int most_tokens = sparse_ ? sparse_->most_tokens() : spec.window;
    loader.cost().contexts.push_back({2.0 * spec.heads * size, 2.0 * spec.kv_heads * size, most_tokens});

    qkv_ = loader.linear(attention_inputs(loader, spec, own, own_kv_));
    output_ = Projection(loader, spec.output, spec.hidden_size, spec.heads * size, spec.output_bias);
    if (!spec.head_norms) return;
    query_norms_ = load_norms(loader, spec.query_norm, spec.heads, own);
    if (spec.kv_layer) return;
    key_norms_ = load_norms(loader, spec.key_norm, spec.kv_heads, own_kv_);
    if (spec.value_norm) value_norm_ = loader.unweighted_norm(size, spec.head_norms->epsilon);
  }

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    if (spec_.kv_layer) return {};
    std::vector<PartShare> shares = whole_shares(backend.cache_parts(shape_));
    for (PartShare& keys_or_values : std::span(shares).first(2)) {
      keys_or_values.part.heads = spec_.kv_heads;
      keys_or_values.heads = own_kv_;
    }
    if (sparse_) sparse_->add_cache_parts(backend, shares);
    return shares;
  }

  // A row of `all` is [index columns, queries, gates, keys, values], and most layers have neither index columns nor
  // gates. finish() gets the part from the index's queries to the gates.
  Tensor write_cache(Pass& pass, BlockInput input) const override {
    Backend& backend = pass.backend();
    const int indexed = sparse_ ? sparse_->columns() : 0;
    const int carried = (spec_.output_gate ? 2 : 1) * query_size();
    const int kv_size = spec_.kv_layer ? 0 : shape_.kv_heads * shape_.head_size;
    const Tensor all = pass.buffer(input.values.rows, indexed + carried + 2 * kv_size);
    const Tensor projected = all.slice_columns(indexed, carried + (spec_.keys_as_values ? 1 : 2) * kv_size);
    const Tensor queries = all.slice_columns(indexed, query_size());
    const Tensor keys = all.slice_columns(indexed + carried, kv_size);
    const Tensor values = all.slice_columns(indexed + carried + kv_size, kv_size);

    backend.linear(*qkv_, input.values, projected, {.input_norm = input.norm});
    if (value_norm_) backend.normalize(*value_norm_, spec_.keys_as_values ? keys : values, values, false);
    if (query_norms_.whole) query_norms_.whole->run(pass, queries);
    if (key_norms_.whole) key_norms_.whole->run(pass, keys);
    const Rotation of_queries = rotation(pass, query_norms_, spec_.temperature);
    if (spec_.kv_layer) {
      backend.rotate(of_queries, queries);
    } else {
      backend.rotate_and_write_cache(shape_, of_queries, queries, rotation(pass, key_norms_, {}), keys, values);
    }
    if (sparse_) sparse_->write_cache(pass, shape_, input, all.slice_columns(0, indexed));
    return all.slice_columns(indexed - index_query_size(), index_query_size() + carried);
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    Backend& backend = pass.backend();
    const int columns = spec_.heads * shape_.head_size;
    const bool gated = spec_.output_gate;
    const Tensor attended = gated ? pass.buffer(carried.rows, columns) : pass.product_input(carried.rows, columns);
    const Tensor own = pass.ranks().own_columns(attended);
    const Tensor queries = carried.slice_columns(index_query_size(), query_size());
    if (sparse_) {
      sparse_->attend(pass, shape_, carried.slice_columns(0, index_query_size()), queries, own);
    } else {
      backend.attend(shape_, pass.rows(), queries, own);
    }
    if (gated) backend.multiply_by_sigmoid(carried.slice_columns(carried.columns - query_size(), query_size()), own);
    output_.gather_and_run(pass, attended, output);
  }

 private:
  // At most one of them.
  struct Norms {
    std::unique_ptr<Norm> of_each_head;
    std::optional<WholeNorm> whole;
  };

  Norms load_norms(const Loader& loader, const std::string& name, int heads, Range own) const {
    const NormForm form = spec_.head_norms.value_or(NormForm{});
    const int size = spec_.head_size;
    if (spec_.whole_norms) return {.whole = WholeNorm(loader, name, heads, own, size, form)};
    return {name.empty() ? loader.unweighted_norm(size, form.epsilon) : loader.norm(name, size, form)};
  }

  Rotation rotation(const Pass& pass, const Norms& norms, const Temperature& temperature) const {
    return {.head_size = shape_.head_size,
            .norm = norms.of_each_head.get(),
            .rope = rope_.get(),
            .interleaved = spec_.interleaved_rope,
            .rows = pass.rows(),
            .temperature = temperature};
  }

  int query_size() const { return shape_.heads * shape_.head_size; }
  int index_query_size() const { return sparse_ ? sparse_->query_columns() : 0; }

  AttentionSpec spec_;  // over all ranks
  Range own_kv_;
  Attention shape_;
  std::unique_ptr<Linear> qkv_;
  Projection output_;
  Norms query_norms_;
  Norms key_norms_;
  std::unique_ptr<Norm> value_norm_;  // these four may be null
  std::unique_ptr<Values> sinks_;
  std::shared_ptr<const Rope> rope_;
  std::unique_ptr<SparseAttention> sparse_;
};

}  // namespace

std::unique_ptr<Mixer> load_self_attention(const Loader& loader, const AttentionSpec& spec, int layer) {
  return std::make_unique<SelfAttention>(loader.under(spec.module), spec, layer);
}

Plan<Mixer> plan_self_attention(const AttentionSpec& spec) { return plan_under<SelfAttention>(spec.module, spec); }

}  // namespace estafet
