#include "model/loading/adapter_sites.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

// All that may come before a layer's number.
constexpr auto kWaysToLayers = std::to_array<std::string_view>(
    {"model", "language_model", "text_model", "transformer", "backbone", "layers", "blocks", "h"});

constexpr auto kModuleSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"feed_forward", "mlp"},
    {"block_sparse_moe", "mlp"},
    {"shared_mlp", "mlp"},
    {"shared_expert", "shared_experts"},
    {"w1", "gate_proj"},
    {"c_fc_0", "gate_proj"},
    {"w3", "up_proj"},
    {"c_fc_1", "up_proj"},
    {"c_fc", "up_proj"},
    {"w2", "down_proj"},
    {"c_proj", "down_proj"},
    {"output_linear", "down_proj"},
    {"input_linear", "gate_up_proj"},
});

TensorSource source_over(const std::string& bytes, DType dtype, int rows, int columns) {
  const auto row_bytes = static_cast<int64_t>(columns * size_of(dtype));
  ESTAFET_CHECK(std::ssize(bytes) == rows * row_bytes);
  return {dtype, rows, columns, [&bytes, row_bytes](int64_t first, int64_t count, void* destination) {
            std::memcpy(destination, bytes.data() + first * row_bytes, count * row_bytes);
          }};
}

}  // namespace

std::optional<std::string> adaptable_name(std::string_view module) {
  std::optional<std::string> name;
  for (const auto piece : std::views::split(module, '.')) {
    const std::string_view word(piece.begin(), piece.end());
    if (name) {
      const auto* synonym = std::ranges::find(kModuleSynonyms, word, [](const auto& pair) { return pair.first; });
      name->append(".").append(synonym != kModuleSynonyms.end() ? synonym->second : word);
    } else if (parse_exactly<int>(word)) {
      name = word;
    } else if (std::ranges::count(kWaysToLayers, word) == 0) {
      break;
    }
  }
  return name;
}

void AdapterSites::add(const LinearSource& source, const Linear* linear, Backend* backend) {
  if (source.expert) return;
  Site site{linear};
  int first = 0;
  for (size_t index = 0; index < source.origins.size(); first += static_cast<int>(source.weights[index++].rows)) {
    const WeightOrigin& origin = source.origins[index];
    const std::optional<std::string> name = adaptable_name(origin.module);
    if (!name) continue;
    if (index == 0 || origin.module != source.origins[index - 1].module) {
      site.stretches.push_back({count_of(modules_), first});
      modules_.push_back({*name, origin.outputs, static_cast<int>(source.weights[index].columns)});
    }
    for (const auto& [begin, end] : origin.rows) site.stretches.back().rows.push_back({begin, end});
  }
  if (linear == nullptr || site.stretches.empty()) return;
  backend_ = backend;
  sites_.push_back(std::move(site));
}

std::unique_ptr<LoadedAdapter> AdapterSites::load(const Adapter& adapter) const {
  if (backend_ == nullptr) return nullptr;
  std::unordered_map<std::string_view, const ModuleUpdate*> by_module;
  for (const ModuleUpdate& update : adapter.updates) by_module[update.module] = &update;
  std::vector<LinearUpdates> linears;
  linears.reserve(sites_.size());
  for (const Site& site : sites_) {
    LinearUpdates& linear = linears.emplace_back(LinearUpdates{site.linear});
    for (const Stretch& stretch : site.stretches) {
      const auto& [name, outputs, inputs] = modules_[stretch.module];
      const auto found = by_module.find(name);
      if (found == by_module.end()) continue;
      const ModuleUpdate& update = *found->second;
      linear.updates.push_back({stretch.first, source_over(update.down, adapter.dtype, update.rank, inputs),
                                join_rows(source_over(update.up, adapter.dtype, outputs, update.rank), stretch.rows)});
    }
  }
  return backend_->load_adapter(linears);
}

}  // namespace estafet
