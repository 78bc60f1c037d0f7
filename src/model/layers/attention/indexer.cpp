#include "model/layers/attention/indexer.h"

#include <utility>

#include "model/loading/sources.h"

namespace estafet {
namespace {

bool is_pooled(const CachedRows& rows) { return rows.part.tokens_per_row > 1 || rows.overlapping; }

Pooling pooling_of(const CachedRows& rows) {
  return {rows.part, rows.overlapping, rows.gate_biases.get(), rows.form.rotation()};
}

}  // namespace

void CachedRows::add_cache_parts(const Backend& backend, std::vector<PartShare>& shares) const {
  shares.push_back({backend.latent().cache_part(part), {0, 1}});
  if (is_pooled(*this)) shares.push_back({backend.latent().cache_part(pooling_of(*this)), {0, 1}});
}

void CachedRows::write(Pass& pass, BlockInput input) const {
  Backend& backend = pass.backend();
  const Pooling pooling = pooling_of(*this);
  const int size = pooling.spans() * part.size;
  const Tensor projected = pass.buffer(input.values.rows, gate_biases ? 2 * size : size);
  const Tensor values = projected.slice_columns(0, size);
  backend.linear(*projection, input.values, projected, {.input_norm = input.norm});
  if (layer_norm) backend.latent().center_and_normalize(*layer_norm->gains, *layer_norm->biases, values);
  if (is_pooled(*this)) {
    backend.latent().pool(pooling, values, projected.slice_columns(size, projected.columns - size));
    return;
  }
  backend.rotate(pooling.rotation, values);
  backend.latent().write(part, values);
}

Indexer::Indexer(const Loader& loader, const IndexerSpec& spec, Queries queries, CachedRows keys)
    : spec_(spec), queries_(std::move(queries)), keys_(std::move(keys)) {
  const double share = 1.0 / spec.group_size;
  loader.require_at_most(&Capabilities::most_index_elements, spec.head_size, "index heads");
  loader.record(spec.kept);
  loader.record_pooling(spec.group_size);
  loader.cost().add_mixer(int64_t{2} * query_size() + spec.kept);
  loader.cost().contexts.push_back({share * query_size(), share * spec.head_size});
}

// The models also multiply all scores by a positive constant, which changes no choice.
void Indexer::write_cache(Pass& pass, BlockInput input, BlockInput query_input, Tensor carried) const {
  Backend& backend = pass.backend();
  const Tensor queries = carried.slice_columns(0, query_size());
  backend.linear(*queries_.projection, query_input.values, queries, {.input_norm = query_input.norm});
  backend.rotate(queries_.form.rotation(), queries);
  if (queries_.weights) {
    backend.linear(*queries_.weights, input.values, weights_in(carried), {.input_norm = input.norm});
  }
  keys_.write(pass, input);
}

Tensor Indexer::select(Pass& pass, Tensor carried) const {
  const Tensor shared = pass.shared_selection();
  const Tensor selection = shared.columns > 0 ? shared : pass.buffer(carried.rows, spec_.kept, DType::kInt32);
  pass.backend().latent().select(keys_.part, pass.rows(), carried.slice_columns(0, query_size()), weights_in(carried),
                                 selection);
  return selection;
}

Indexer::Queries load_weighted_queries(const Loader& loader, const IndexerSpec& spec, const std::string& name,
                                       const std::string& weights, HeadForm form) {
  return {
      loader.whole_linear(name, spec.heads * spec.head_size, spec.query_rank), std::move(form),
      loader.linear({.weights = {loader.tensor(weights + ".weight", {spec.heads, spec.hidden_size})}, .exact = true})};
}

Indexer load_weighted_indexer(const Loader& loader, const IndexerSpec& spec, const std::shared_ptr<const Rope>& rope,
                              int layer) {
  const int size = spec.head_size;
  if (spec.interleaved) loader.record("interleaved");
  const auto form = [&] { return HeadForm{.size = size, .rope = rope, .interleaved = spec.interleaved}; };
  CachedRows keys{.part = spec.key_part(layer),
                  .layer_norm = LayerNorm{loader.norm("k_norm", size, {.epsilon = 1e-6F}),
                                          loader.values(loader.tensor("k_norm.bias", {size}))},
                  .form = form()};
  LinearSource source{.weights = {loader.tensor("wk.weight", {size, spec.hidden_size})}, .sensitive = {0}};
  if (spec.gated) {
    source.weights.push_back(loader.tensor("index_kpool_compress_gate", {size, spec.hidden_size}));
    source.sensitive.push_back(1);
    keys.gate_biases = loader.values(loader.tensor("index_kpool_compress_ape", {spec.group_size, size}));
  }
  keys.projection = loader.linear(source);
  return {loader, spec, load_weighted_queries(loader, spec, "wq_b", "weights_proj", form()), std::move(keys)};
}

Indexer load_mean_indexer(const Loader& loader, const IndexerSpec& spec, const NormForm& norm,
                          const std::shared_ptr<const Rope>& rope, int layer) {
  const int size = spec.head_size;
  const int queries = spec.heads * size;
  // GGUF has the two apart.
  const LinearSource both =
      loader.spelling({"index_qk_proj", "q_proj"}) == "q_proj"
          ? loader.sources({all_rows("q_proj", queries), all_rows("k_proj", size)}, spec.hidden_size)
          : loader.fused_sources({"index_qk_proj", queries + size, {{0, queries}, {queries, queries + size}}},
                                 spec.hidden_size, /*bias=*/false);
  const auto projection = [&](int part) { return loader.linear({.weights = {both.weights[part]}, .sensitive = {0}}); };
  return {loader,
          spec,
          {projection(0), {size, loader.norm("q_layernorm", size, norm), rope}},
          {.part = spec.key_part(layer),
           .projection = projection(1),
           .form = {size, loader.norm("k_layernorm", size, norm), rope}}};
}

}  // namespace estafet
