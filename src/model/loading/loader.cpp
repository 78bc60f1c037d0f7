#include "model/loading/loader.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

WeightOrigin origin_in(std::string module, int outputs, std::span<const Range> rows) {
  WeightOrigin origin{std::move(module), outputs};
  origin.rows.reserve(rows.size());
  for (const Range piece : rows) origin.rows.emplace_back(piece.begin, piece.end);
  return origin;
}

}  // namespace

Loader Loader::under(std::string_view name) const {
  Loader inner = *this;
  if (!name.empty()) inner.prefix_.append(name).append(".");
  return inner;
}

Loader Loader::surveying() const {
  Loader survey = *this;
  survey.backend_ = nullptr;
  return survey;
}

Loader Loader::used_by(double share) const {
  Loader partial = *this;
  partial.usage_ *= share;
  return partial;
}

Loader Loader::transposing() const {
  Loader turned = *this;
  turned.transposing_ = true;
  return turned;
}

Range Loader::own_heads(int heads, std::string_view what) const {
  const Place place = sharding().tensor;
  if (heads % place.count != 0) fail(ErrorKind::kInvalid, "{} ranks do not divide {} {}", place.count, heads, what);
  return place.share_of(heads);
}

Range Loader::own_or_shared_heads(int heads, std::string_view what) const {
  const auto [rank, ranks] = sharding().tensor;
  if (ranks <= heads || ranks % heads != 0) return own_heads(heads, what);
  const int head = rank / (ranks / heads);
  return {head, head + 1};
}

RowSelection Loader::own_rows(std::string name, int outputs, bool sensitive) const {
  const Place place = sharding().tensor;
  if (outputs < place.count) {
    fail(ErrorKind::kInvalid, "{} ranks are more than the {} outputs of {}{}", place.count, outputs, prefix_, name);
  }
  return {std::move(name), outputs, {place.share_of(outputs)}, sensitive};
}

void Loader::require_at_most(int Capabilities::* limit, int elements, std::string_view what) const {
  const int most = record_->device != nullptr ? record_->device->*limit : 0;
  if (most == 0 || elements <= most) return;
  fail(ErrorKind::kUnsupported, "{} has {} of {} elements (over {}), which --device {} does not run yet",
       record_->architecture, what, elements, most, record_->device->device);
}

bool Loader::has(std::string_view name) const { return record_->weights.contains(prefix_ + std::string(name)); }

bool Loader::has_shape(std::string_view name, std::initializer_list<int64_t> shape) const {
  return record_->weights.has_shape(prefix_ + std::string(name), shape);
}

std::string Loader::spelling(std::initializer_list<std::string_view> names, std::string_view member) const {
  const auto* found = std::ranges::find_if(names, [&](auto name) { return has(std::string(name).append(member)); });
  return std::string(found != names.end() ? *found : *names.begin());
}

TensorSource Loader::tensor(std::string_view name, std::initializer_list<int64_t> shape) const {
  TensorSource source = record_->weights.tensor(prefix_ + std::string(name), shape);
  record_->cost.parameters += source.rows * source.columns;
  return source;
}

std::optional<TensorSource> Loader::turned_codes(std::string_view name, std::initializer_list<int64_t> shape) const {
  std::optional<TensorSource> source = record_->weights.turned_codes(prefix_ + std::string(name), shape);
  if (source) record_->cost.parameters += source->rows * source->columns;
  return source;
}

TensorSource Loader::elements(std::string_view name, int size, Range own) const {
  return join_columns(tensor(name, {size}), {own});
}

float Loader::number(std::string_view name) const { return read_as_float32(tensor(name, {1}), 0, 1).front(); }

IntegerSource Loader::integers(std::string_view name, std::initializer_list<int64_t> shape, int64_t limit) const {
  return record_->weights.integers(prefix_ + std::string(name), shape, limit);
}

LinearSource Loader::sources(std::initializer_list<RowSelection> projections, int inputs, bool bias) const {
  LinearSource source;
  for (const auto& [name, outputs, rows, sensitive] : projections) {
    if (sensitive) source.sensitive.push_back(count_of(source.weights));
    const std::string key = name + ".weight";
    std::optional<TensorSource> whole =
        transposing_ ? turned_codes(key, {outputs, inputs}) : tensor(key, {outputs, inputs});
    if (!whole) whole = transposed(tensor(key, {inputs, outputs}));
    source.weights.push_back(join_rows(*whole, rows));
    source.wholes.push_back(*whole);
    source.origins.push_back(origin_in(prefix_ + name, outputs, rows));
    if (bias) source.biases.push_back(join_columns(tensor(name + ".bias", {outputs}), rows));
  }
  return source;
}

LinearSource Loader::fused_sources(const RowSelection& fused, int inputs, bool bias) const {
  const LinearSource whole = sources({all_rows(fused.name, fused.outputs)}, inputs, bias);
  LinearSource source{.wholes = whole.wholes};
  for (const Range rows : fused.rows) {
    source.weights.push_back(slice_rows(whole.weights.front(), rows));
    source.origins.push_back(origin_in(prefix_ + fused.name, fused.outputs, {&rows, 1}));
    if (bias) source.biases.push_back(join_columns(whole.biases.front(), {rows}));
  }
  return source;
}

std::unique_ptr<Linear> Loader::linear(const LinearSource& source) const {
  for (int index = 0; index < count_of(source.weights); ++index) {
    const double weights = usage_ * static_cast<double>(source.weights[index].rows * source.weights[index].columns);
    cost().layer_weights += weights;
    if (source.exact || std::ranges::count(source.sensitive, index) > 0) cost().sensitive_weights += weights;
  }
  const Gating& gating = source.gating;
  if (source.gated) record(gating.slope, gating.cubic, gating.limit, gating.up_offset);
  if (source.activation != Activation::kNone) record(static_cast<int>(source.activation), gating.slope, gating.cubic);
  std::unique_ptr<Linear> loaded = backend_ != nullptr ? backend_->load_linear(source) : nullptr;
  record_->adapter_sites->add(source, loaded.get(), backend_);
  return loaded;
}

std::unique_ptr<Linear> Loader::whole_linear(const std::string& name, int outputs, int inputs, bool sensitive) const {
  return linear(sources({all_rows(name, outputs, sensitive)}, inputs));
}

std::unique_ptr<Linear> Loader::token_table(const std::string& name, int tokens, int columns) const {
  return linear(sources({own_rows(name, tokens, /*sensitive=*/true)}, columns));
}

std::unique_ptr<Norm> Loader::norm(std::string_view name, int size, const NormForm& form) const {
  const TensorSource weight = tensor(std::string(name) + ".weight", {size});
  if (form.kind == NormKind::kRms) return norm(weight, form);
  record("LayerNorm", form.epsilon, form.offset, form.scale);
  std::optional<TensorSource> biases;
  if (form.kind == NormKind::kBiasedLayer) biases = tensor(std::string(name) + ".bias", {size});
  return layer_norm(weight, biases ? &*biases : nullptr, form);
}

std::unique_ptr<Norm> Loader::layer_norm(const TensorSource& weight, const TensorSource* biases,
                                         const NormForm& form) const {
  return backend_ != nullptr ? backend_->load_layer_norm(weight, biases, form) : nullptr;
}

std::unique_ptr<Norm> Loader::norm(const TensorSource& weight, const NormForm& form) const {
  record(form.epsilon, form.offset, form.scale);
  // Made-up weights are drawn as the gains themselves.
  const NormForm applied{form.epsilon, made_up() ? 0 : form.offset, form.scale};
  return backend_ != nullptr ? backend_->load_norm(weight, applied) : nullptr;
}

std::unique_ptr<Norm> Loader::unweighted_norm(int size, float epsilon) const {
  return norm(computed_source(1, size, [](int64_t /*row*/, int64_t /*column*/) { return 1.0F; }), {.epsilon = epsilon});
}

std::unique_ptr<Values> Loader::values(const TensorSource& source) const {
  return backend_ != nullptr ? backend_->load_values(source) : nullptr;
}

std::shared_ptr<const Rope> Loader::rope(const RopeTable& table) const {
  const std::vector<float>& frequencies = table.inverse_frequencies;
  record(checksum(frequencies.data(), frequencies.size() * sizeof(float)), table.scale);
  if (backend_ == nullptr) return nullptr;
  for (const auto& [known, rope] : record_->ropes) {
    if (known == table) return rope;
  }
  return record_->ropes.emplace_back(table, backend_->load_rope(frequencies, table.scale)).second;
}

void Loader::record_pooling(int tokens_per_row) const {
  record(tokens_per_row);
  record_->block_multiple = std::lcm(record_->block_multiple, tokens_per_row);
}

}  // namespace estafet
