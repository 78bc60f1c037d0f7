#include "model/pooling/head.h"

#include <utility>

#include "model/settings/common.h"

namespace estafet {
namespace {

DenseSpec read_dense_module(const Settings& settings, int inputs) {
  if (settings.required_count("in_features") != inputs) {
    settings.reject("in_features", fmt::format("the vector that reaches it has {} elements", inputs));
  }
  settings.require_flag("use_residual", false);
  settings.require_text("module_input_name", {"sentence_embedding"});
  const std::string path = settings.text("activation_function").value_or("Tanh");
  const std::string activation = path.substr(path.rfind('.') + 1);
  DenseSpec spec{.outputs = settings.required_count("out_features", kMaxMlpSize),
                 .bias = settings.flag("bias").value_or(true),
                 .tanh = activation == "Tanh"};
  if (activation == "GELU") spec.curve = kExactGeluGating;
  if (activation == "SiLU") spec.curve = Gating{};
  if (!spec.tanh && !spec.curve && activation != "Identity") {
    settings.reject("activation_function", "only Identity, Tanh, GELU and SiLU are supported", ErrorKind::kUnsupported);
  }
  return spec;
}

}  // namespace

void PoolingHead::add_dense(const Loader& loader, const std::string& name, const DenseSpec& spec) {
  LinearSource source = loader.sources({all_rows(name, spec.outputs)}, size_, spec.bias);
  if (spec.curve) {
    source.gating = *spec.curve;
    source.activation = Activation::kSmooth;
  }
  add_product(loader, std::move(source));
  layers_.back().tanh = spec.tanh;
  loader.record(spec.tanh, spec.curve && spec.curve->normal);
}

void PoolingHead::add_product(const Loader& loader, LinearSource source, float scale) {
  source.exact = true;
  size_ = static_cast<int>(source.weights.front().rows);
  layers_.push_back({.linear = loader.used_by(0).linear(source), .outputs = size_, .scale = scale});
}

void PoolingHead::add_module(const Loader& loader, const SentenceModule& module) {
  // PyTorch's own default, which the module cannot change.
  constexpr NormForm kModuleNorm{.epsilon = 1e-5F, .kind = NormKind::kBiasedLayer};
  if (module.kind == "Dense") add_dense(loader, "linear", read_dense_module(module.settings, size_));
  if (module.kind == "LayerNorm") add_norm(loader.norm("norm", size_, kModuleNorm));
}

std::vector<float> PoolingHead::run(Backend& backend, BufferSlots& slots, Tensor pooled) const {
  for (const Stage& layer : layers_) {
    const Tensor output = slots.take(pooled.rows, layer.outputs);
    if (layer.linear) {
      backend.linear(*layer.linear, pooled, output, {});
    } else {
      backend.normalize(*layer.norm, pooled, output, /*accumulate=*/false);
    }
    if (layer.scale != 1) backend.scale(output, layer.scale, output, /*accumulate=*/false);
    if (layer.tanh) backend.softcap(1, output);
    pooled = output;
  }
  std::vector<float> values(static_cast<size_t>(pooled.rows) * pooled.columns);
  backend.download(pooled, values.data());
  if (!takes_difference_) return values;
  for (int row = 0; row < pooled.rows; ++row) values[row] = values[2 * row + 1] - values[2 * row];
  values.resize(pooled.rows);
  return values;
}

}  // namespace estafet
