#include "model/layers/recurrent/delta_rule.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <vector>

#include "model/layers/projection.h"
#include "model/layers/recurrent/recurrent_heads.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

LinearSource find_delta_inputs(const Loader& loader, const DeltaNetSpec& spec, const OwnHeads& own) {
  const int keys = spec.key_heads * spec.key_size;
  const int values = spec.heads * spec.value_size;
  const std::vector<Range> channels = {own.key_channels, shifted(own.key_channels, keys),
                                       shifted(own.value_channels, 2 * keys)};
  return loader.sources({{"in_proj_qkv", 2 * keys + values, channels},
                         {"in_proj_z", values, {own.value_channels}},
                         {"in_proj_a", spec.heads, {own.heads}, /*sensitive=*/true},
                         {"in_proj_b", spec.heads, {own.heads}, /*sensitive=*/true}},
                        spec.hidden_size);
}

// A key head's rows are its query, its key, its heads' values and their gates; then their strengths and their steps.
LinearSource find_inputs_by_key_head(const Loader& loader, const DeltaNetSpec& spec, const OwnHeads& own) {
  const int served = spec.heads / spec.key_heads;
  const int stride = 2 * (spec.key_size + served * spec.value_size);
  const auto add_own_heads = [&](std::vector<Range>& rows, int key_head_rows, int first, int size) {
    for (int head = own.heads.begin; head < own.heads.end; ++head) {
      rows.push_back(shifted({0, size}, head / served * key_head_rows + first + head % served * size));
    }
  };
  std::vector<Range> wide = piece_of_each(own.key_heads, stride, {0, spec.key_size});
  std::ranges::copy(piece_of_each(own.key_heads, stride, {spec.key_size, 2 * spec.key_size}), std::back_inserter(wide));
  add_own_heads(wide, stride, 2 * spec.key_size, spec.value_size);
  add_own_heads(wide, stride, 2 * spec.key_size + served * spec.value_size, spec.value_size);
  std::vector<Range> narrow;
  add_own_heads(narrow, 2 * served, served, 1);
  add_own_heads(narrow, 2 * served, 0, 1);
  return loader.sources(
      {{"in_proj_qkvz", spec.key_heads * stride, wide}, {"in_proj_ba", 2 * spec.heads, narrow, /*sensitive=*/true}},
      spec.hidden_size);
}

class DeltaNet final : public Mixer {
 public:
  DeltaNet(const Loader& loader, const DeltaNetSpec& spec, int layer) : output_gate_(spec.output_gate) {
    const Recurrence whole{layer, spec.heads, spec.key_heads, spec.key_size, spec.value_size};
    const OwnHeads own(loader, whole);
    const int keys = spec.key_heads * spec.key_size;
    const int values = spec.heads * spec.value_size;
    const int channels = 2 * keys + values;
    own_heads_ = own.heads.size();
    own_values_ = own.value_channels.size();
    loader.record(static_cast<int>(output_gate_));

    // GGUF has them apart in every family.
    const bool by_key_head = spec.by_key_head && loader.spelling({"in_proj_qkvz", "in_proj_qkv"}) == "in_proj_qkvz";
    input_ =
        loader.linear(by_key_head ? find_inputs_by_key_head(loader, spec, own) : find_delta_inputs(loader, spec, own));
    const auto convolution = ConvolutionSource::find(loader, "conv1d", channels, spec.taps, /*bias=*/false);
    heads_ = RecurrentHeads(loader, whole, {},
                            {.convolutions = convolution.in_three(keys, keys),
                             .log_rates = loader.elements("A_log", spec.heads, own.heads),
                             .step_biases = loader.elements("dt_bias", spec.heads, own.heads)});
    norm_ = loader.norm("norm", spec.value_size, {.epsilon = spec.epsilon});
    output_ = Projection(loader, "out_proj", spec.hidden_size, values);
  }

  std::vector<PartShare> cache_parts(const Backend& /*backend*/) const override { return heads_.cache_parts(); }

  Tensor write_cache(Pass& pass, BlockInput input) const override {
    Backend& backend = pass.backend();
    const int first_step = heads_.input_size() + own_values_;
    const Tensor projected = pass.buffer(input.values.rows, first_step + 2 * own_heads_);
    backend.linear(*input_, input.values, projected, {.input_norm = input.norm});
    const Tensor mixed = heads_.delta_rule(pass, projected, projected.slice_columns(first_step, own_heads_),
                                           projected.slice_columns(first_step + own_heads_, own_heads_));
    const Tensor own = pass.ranks().own_columns(mixed);
    backend.normalize(*norm_, own, own, /*accumulate=*/false);
    backend.recurrent().gate(output_gate_, projected.slice_columns(heads_.input_size(), own_values_), own);
    return mixed;
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    output_.gather_and_run(pass, carried, output);
  }

 private:
  GateKind output_gate_;
  int own_heads_;
  int own_values_;
  std::unique_ptr<Linear> input_;  // queries, keys, values, gates, steps and strengths
  RecurrentHeads heads_;
  std::unique_ptr<Norm> norm_;
  Projection output_;
};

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
                                           all_rows(forget + "f_a_proj", head_size_, /*sensitive=*/true),
                                           all_rows("g_a_proj", head_size_, /*sensitive=*/true),
                                           {"b_proj", spec.heads, {own.heads}, /*sensitive=*/true}},
                                          spec.hidden_size));
    const auto widening = [&](const std::string& name) {
      return loader.linear(loader.sources({own_rows(name, /*sensitive=*/true)}, head_size_));
    };
    steps_ = widening(forget + "f_b_proj");
    gates_ = widening("g_b_proj");
    const std::string rates = forget + "A_log";
    heads_ = RecurrentHeads(
        loader, whole, {.lowest_log = spec.lowest_log_decay},
        {.convolutions = find_kda_convolutions(loader, channels, spec.taps),
         .log_rates = spec.flat_rates ? loader.elements(rates, spec.heads, own.heads)
                                      : slice_rows(loader.tensor(rates, {1, 1, spec.heads, 1}), own.heads),
         .step_biases = loader.elements(forget + "dt_bias", channels, own.key_channels)});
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

    const Tensor own = pass.ranks().own_columns(mixed);
    backend.normalize(*norm_, own, own, /*accumulate=*/false);
    backend.linear(*gates_, projected.slice_columns(first_narrow + head_size_, head_size_), widened, {});
    backend.recurrent().gate(GateKind::kSigmoid, widened, own);
    return mixed;
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    output_.gather_and_run(pass, carried, output);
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

Plan<Mixer> plan_delta_net(const DeltaNetSpec& spec) { return plan_under<DeltaNet>("linear_attn", spec); }

Plan<Mixer> plan_kda(const KdaSpec& spec) { return plan_under<Kda>("self_attn", spec); }

}  // namespace estafet
