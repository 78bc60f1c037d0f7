#include "model/layers/self_attention.h"

#include <cmath>

#include "model/layers/slots.h"

namespace estafet {

SelfAttention::SelfAttention(const Loader& loader, const DecoderSpec& spec, int layer)
    : shape_{.layer = layer,
             .heads = spec.heads,
             .kv_heads = spec.kv_heads,
             .head_size = spec.head_size,
             .scale = static_cast<float>(1 / std::sqrt(spec.head_size)),
             .window = spec.windows[layer]},
      input_norm_(loader.norm("input_layernorm", spec.hidden_size, spec.norm_epsilon)) {
  const Loader own = loader.under("self_attn");
  qkv_ = own.linear(
      {{"q_proj", spec.query_size()}, {"k_proj", spec.kv_size()}, {"v_proj", spec.kv_size(), /*sensitive=*/true}},
      spec.hidden_size, spec.qkv_bias);
  output_ = own.linear({{"o_proj", spec.hidden_size}}, spec.query_size(), spec.output_bias);
  if (spec.head_norms) {
    query_norm_ = own.norm("q_norm", spec.head_size, spec.norm_epsilon);
    key_norm_ = own.norm("k_norm", spec.head_size, spec.norm_epsilon);
  }
}

Tensor SelfAttention::write_cache(Backend& backend, const Rope& rope, Tensor residual) const {
  const int query_size = shape_.heads * shape_.head_size;
  const int kv_size = shape_.kv_heads * shape_.head_size;
  const Tensor qkv = backend.buffer(kQkvSlot, residual.rows, query_size + 2 * kv_size);
  const Tensor queries = qkv.slice_columns(0, query_size);
  const Tensor keys = qkv.slice_columns(query_size, kv_size);
  const Tensor values = qkv.slice_columns(query_size + kv_size, kv_size);

  backend.linear(*qkv_, residual, qkv, {.input_norm = input_norm_.get()});
  backend.rotate(rope, query_norm_.get(), queries);
  backend.rotate(rope, key_norm_.get(), keys);
  backend.write_cache(shape_, keys, values);
  return queries;
}

void SelfAttention::attend_and_add(Backend& backend, Rows rows, Tensor queries, Tensor residual) const {
  const Tensor attended = backend.buffer(kAttendedSlot, queries.rows, queries.columns);
  backend.attend(shape_, rows, queries, attended);
  backend.linear(*output_, attended, residual, {.accumulate = true});
}

}  // namespace estafet
