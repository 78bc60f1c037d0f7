#include "model/layers/attention/cached_rows.h"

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

}  // namespace estafet
