#include "model/layers/kda.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "model/family_settings.h"
#include "model/layers/projection.h"
#include "model/layers/recurrent_heads.h"
#include "model/layers/sources.h"

namespace estafet {
namespace {

std::array<ConvolutionSource, 3> find_kda_convolutions(const Loader& loader, int channels, int taps) {
  const auto find = [&](const char* name, int size) {
    return ConvolutionSource::find(loader, name, size, taps, /*bias=*/false);
  };
  if (!loader.has("q_conv1d.weight") && loader.has("conv1d.weight")) {
    return find("conv1d", 3 * channels).in_three(channels, channels);
  }
  return {find("q_conv1d", channels), find("k_conv1d", channels), find("v_conv1d", channels)};
}

class Kda final : public Mixer {
 public:
  Kda(const Loader& loader, const KdaSpec& spec, int layer) : head_size_(spec.head_size) {
    const Recurrence whole{layer, spec.heads, spec.heads, head_size_, head_size_};
    const OwnHeads own(loader, whole);
    const int channels = spec.heads * head_size_;
    own_heads_ = own.heads.size();
    const std::string forget = !loader.has("A_log") && loader.has("forget_gate.A_log") ? "forget_gate." : "";
    const auto own_rows = [&](const std::string& name, bool sensitive = false) {
      return RowSelection{name, channels, {own.value_channels}, sensitive};
    };

    input_ = loader.linear(loader.sources({own_rows("q_proj"),
                                           own_rows("k_proj"),
                                           own_rows("v_proj"),
                                           {forget + "f_a_proj", head_size_, {{0, head_size_}}, /*sensitive=*/true},
                                           {"g_a_proj", head_size_, {{0, head_size_}}, /*sensitive=*/true},
                                           {"b_proj", spec.heads, {own.heads}, /*sensitive=*/true}},
                                          spec.hidden_size, /*bias=*/false));
    const auto widening = [&](const std::string& name) {
      return loader.linear(loader.sources({own_rows(name, /*sensitive=*/true)}, head_size_, /*bias=*/false));
    };
    steps_ = widening(forget + "f_b_proj");
    gates_ = widening("g_b_proj");
    const std::string rates = forget + "A_log";
    heads_ = RecurrentHeads(
        loader, whole, {.lowest_log = spec.lowest_log_decay},
        {.convolutions = find_kda_convolutions(loader, channels, spec.taps),
         .log_rates = spec.flat_rates ? join_columns(loader.tensor(rates, {spec.heads}), {own.heads})
                                      : slice_rows(loader.tensor(rates, {1, 1, spec.heads, 1}), own.heads),
         .step_biases = join_columns(loader.tensor(forget + "dt_bias", {channels}), {own.key_channels})});
    norm_ = loader.norm("o_norm", head_size_, {.epsilon = spec.epsilon});
    output_ = Projection(loader, "o_proj", spec.hidden_size, channels);
  }

  std::vector<PartShare> cache_parts(const Backend& /*backend*/) const override { return heads_.cache_parts(); }

  Tensor write_cache(Pass& pass, BlockInput input) const override {
    Backend& backend = pass.backend();
    const int first_narrow = heads_.input_size();
    const int first_strength = first_narrow + 2 * head_size_;
    const Tensor projected = pass.buffer(input.values.rows, first_strength + own_heads_);
    const Tensor widened = pass.buffer(input.values.rows, own_heads_ * head_size_);
    backend.linear(*input_, input.values, projected, {.input_norm = input.norm});
    backend.linear(*steps_, projected.slice_columns(first_narrow, head_size_), widened, {});
    const Tensor mixed =
        heads_.delta_rule(pass, projected, widened, projected.slice_columns(first_strength, own_heads_));

    const Tensor own = pass.own_columns(mixed);
    backend.normalize(*norm_, own, own, /*accumulate=*/false);
    backend.linear(*gates_, projected.slice_columns(first_narrow + head_size_, head_size_), widened, {});
    backend.recurrent().gate(GateKind::kSigmoid, widened, own);
    return mixed;
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    pass.gather_columns(carried);
    output_.run(pass, {carried}, output);
  }

 private:
  int head_size_;
  int own_heads_;
  std::unique_ptr<Linear> input_;  // queries, keys, values, the inputs of the next two, and strengths
  std::unique_ptr<Linear> steps_;
  std::unique_ptr<Linear> gates_;
  RecurrentHeads heads_;
  std::unique_ptr<Norm> norm_;
  Projection output_;
};

}  // namespace

Settings nested_kda_settings(const Settings& settings) {
  return settings.object("linear_attn_config").value_or(Settings(Json::object(), settings.origin()));
}

KdaSpec read_kda(const Settings& settings, int hidden_size, float epsilon,
                 std::initializer_list<std::string_view> further_keys) {
  constexpr auto kKnown = std::to_array<std::string_view>(
      {"num_heads", "head_dim", "short_conv_kernel_size", "kda_layers", "full_attn_layers"});
  const Settings nested = nested_kda_settings(settings);
  for (const std::string& key : nested.keys()) {
    if (std::ranges::count(kKnown, key) > 0 || std::ranges::count(further_keys, key) > 0) continue;
    nested.reject(key, "that setting is not supported", ErrorKind::kUnsupported);
  }
  const auto read = [&](std::string_view inner, std::string_view flat, int limit) {
    return nested.has(inner) ? nested.required_count(inner, limit) : settings.required_count(flat, limit);
  };
  return {.hidden_size = hidden_size,
          .heads = read("num_heads", "linear_num_heads", kMaxHeads),
          .head_size = read("head_dim", "linear_head_dim", kMaxHeadSize),
          .taps = read_taps(nested, "short_conv_kernel_size", read_taps(settings, "linear_conv_kernel_dim", 4)),
          .epsilon = epsilon};
}

std::unique_ptr<Mixer> load_kda(const Loader& loader, const KdaSpec& spec, int layer) {
  return std::make_unique<Kda>(loader, spec, layer);
}

}  // namespace estafet
