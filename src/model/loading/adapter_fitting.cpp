#include "model/loading/adapter_fitting.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "model/loading/adapter_sites.h"

namespace estafet {
namespace {

using ModulesByName = std::map<std::string, const AdaptableModule*>;

// A GGUF file, or made-up weights, may have apart what `transformers` has as one module.
std::vector<std::string> parts_of_fused(const std::string& name) {
  const std::string block = name.substr(0, name.rfind('.') + 1);
  if (name == block + "qkv_proj") return {block + "q_proj", block + "k_proj", block + "v_proj"};
  if (name == block + "gate_up_proj") return {block + "gate_proj", block + "up_proj"};
  return {};
}

// The model's modules that have the rows of the one called `name`, in order. Empty if there are none.
std::vector<const AdaptableModule*> find_targets(const std::string& name, const ModulesByName& modules) {
  std::vector<const AdaptableModule*> targets;
  for (const std::string& part : modules.contains(name) ? std::vector{name} : parts_of_fused(name)) {
    if (!modules.contains(part)) return {};
    targets.push_back(modules.at(part));
  }
  return targets;
}

[[noreturn]] void refuse_module(const std::string& name, bool in_a_layer) {
  const auto lacking = [&](std::string_view what) {
    fail(ErrorKind::kUnsupported, "it changes {}, and LoRA on {} is not supported; merge the adapter instead", name,
         what);
  };
  if (!in_a_layer) lacking("anything but the layers of the text model");
  if (name.find(".experts") != std::string::npos) lacking("routed experts");
  if (name.ends_with(".kv_b_proj")) lacking("the heads of latent attention");
  fail(ErrorKind::kInvalid,
       "it changes {}, and the model has no such projection that an adapter can change; check that the adapter was "
       "made for this model",
       name);
}

void check_module_shape(const PeftModule& module, std::span<const AdaptableModule* const> targets) {
  int outputs = 0;
  for (const AdaptableModule* target : targets) outputs += target->outputs;
  if (module.outputs == outputs && module.inputs == targets.front()->inputs) return;
  fail(ErrorKind::kInvalid,
       "its {} has {} inputs and {} outputs, and the model's has {} and {}; check that the adapter was made for this "
       "model",
       module.name, module.inputs, module.outputs, targets.front()->inputs, outputs);
}

std::string bytes_in(DType dtype, std::span<const float> values) {
  if (dtype == DType::kFloat32) return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
  std::vector<uint16_t> narrow(values.size());
  std::ranges::transform(values, narrow.begin(), float_to_bfloat16);
  return {reinterpret_cast<const char*>(narrow.data()), std::span(narrow).size_bytes()};
}

// Of what is computed with, so neither the files' spelling nor the order of their tensors changes it.
std::string digest_of_updates(std::span<const ModuleUpdate> updates) {
  std::string description;
  for (const auto& [module, rank, down, up] : updates) {
    description += fmt::format("{} {} {} {}\n", module, rank, to_hex(sha256(down)), to_hex(sha256(up)));
  }
  return to_hex(sha256(description));
}

}  // namespace

Adapter fit_adapter(const PeftAdapter& files, std::span<const AdaptableModule> modules, DType dtype) {
  ModulesByName by_name;
  for (const AdaptableModule& module : modules) by_name[module.name] = &module;
  Adapter adapter{.dtype = dtype};
  for (const PeftModule& module : files.modules()) {
    const std::optional<std::string> name = adaptable_name(module.name);
    // Training on text leaves a vision tower's updates at zero, though target_modules matched them.
    if (!name && std::ranges::all_of(files.read(*module.up), [](float value) { return value == 0; })) continue;
    const std::vector<const AdaptableModule*> targets = find_targets(name.value_or(""), by_name);
    if (targets.empty()) refuse_module(module.name, name.has_value());
    check_module_shape(module, targets);
    const std::string down = bytes_in(dtype, files.read(*module.down));
    const std::vector<float> up = files.read(*module.up, module.scale);
    for (std::span rest(up); const AdaptableModule* target : targets) {
      const size_t count = size_t{1} * target->outputs * module.rank;
      adapter.updates.push_back({target->name, module.rank, down, bytes_in(dtype, rest.first(count))});
      rest = rest.subspan(count);
    }
  }
  if (adapter.updates.empty()) refuse_module(files.modules().front().name, /*in_a_layer=*/false);
  std::ranges::sort(adapter.updates, {}, &ModuleUpdate::module);
  const auto twice = std::ranges::adjacent_find(adapter.updates, {}, &ModuleUpdate::module);
  if (twice != adapter.updates.end()) {
    fail(ErrorKind::kInvalid, "it changes layers.{} under two names", twice->module);
  }
  adapter.digest = digest_of_updates(adapter.updates);
  return adapter;
}

}  // namespace estafet
