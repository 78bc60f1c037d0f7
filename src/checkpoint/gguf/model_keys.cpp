#include "checkpoint/gguf/model_keys.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/types.h"

namespace estafet::gguf {
namespace {

// It only keeps sums from overflowing and lists short. The families have the real limits.
constexpr int kMaxKeySize = 1 << 16;

Settings keys_of_architecture(const Settings& metadata) {
  const std::string name = metadata.text("general.architecture").value_or("");
  Json keys = Json::object();
  for (const auto& [key, value] : metadata.json().items()) {
    if (key.starts_with(name + ".")) keys[key.substr(name.size() + 1)] = value;
  }
  return Settings({{name, std::move(keys)}}, metadata.origin()).object(name).value();
}

}  // namespace

ModelKeys::ModelKeys(const File& file) : Settings(keys_of_architecture(file.metadata())), file_(file) {}

int ModelKeys::layers() const {
  const int layers = required_count("block_count", kMaxKeySize) - count_or_zero("nextn_predict_layers");
  if (layers < 1) reject("nextn_predict_layers", "that leaves no layer");
  return layers;
}

int ModelKeys::head_size() const {
  if (has("attention.key_length")) return required_count("attention.key_length", kMaxKeySize);
  const int hidden = required_count("embedding_length", kMaxKeySize);
  return hidden / required_count("attention.head_count", hidden);
}

DeltaNetSizes ModelKeys::delta_net() const {
  const int heads = required_count("ssm.time_step_rank", kMaxKeySize);
  const int key_heads = required_count("ssm.group_count", heads);
  const int values = required_count("ssm.inner_size");
  if (heads % key_heads != 0 || values % heads != 0) {
    reject("ssm.time_step_rank", "it must divide ssm.inner_size, and be a multiple of ssm.group_count");
  }
  return {heads, key_heads, values / heads};
}

int ModelKeys::count_or_zero(std::string_view key) const {
  return integer(key).value_or(0) == 0 ? 0 : required_count(key);
}

std::vector<int> ModelKeys::by_layer(std::string_view key) const {
  std::vector<int> numbers(layers());
  const Json* list = find(key);
  if (list == nullptr || !list->is_array()) {
    std::ranges::fill(numbers, count_or_zero(key));
    return numbers;
  }
  if (list->size() < numbers.size()) reject(key, fmt::format("there are {} layers", numbers.size()));
  if (std::all_of(list->begin(), list->end(), [](const Json& item) { return item.is_boolean(); })) {
    for (size_t layer = 0; layer < numbers.size(); ++layer) numbers[layer] = (*list)[layer].get<bool>() ? 1 : 0;
  } else {
    std::copy_n(integers(key).begin(), numbers.size(), numbers.begin());
  }
  return numbers;
}

Json ModelKeys::name_layers(std::string_view key, const char* chosen, const char* other) const {
  Json names = Json::array();
  for (const int entry : by_layer(key)) names.push_back(entry != 0 ? chosen : other);
  return names;
}

void ModelKeys::copy(std::initializer_list<Renaming> renamings, Json& config) const {
  for (const auto& [from, to] : renamings) {
    const Json* value = find(from);
    if (value == nullptr) continue;
    const Json number = value->is_array() ? Json(std::ranges::max(by_layer(from))) : *value;
    if (!number.is_number() || !std::isfinite(number.get<double>()) || number < 0) {
      reject(from, "it must be a finite number that is not negative");
    }
    if (number != 0) config[to] = number;
  }
}

bool ModelKeys::has_tensor(std::string_view name) const {
  const std::string ending = fmt::format(".{}", name);
  return std::ranges::any_of(
      file_.tensors(), [&](const auto& tensor) { return tensor.first == name || tensor.first.ends_with(ending); });
}

std::vector<float> ModelKeys::rope_factors(const std::string& tensor, int pairs) const {
  const auto found = file_.tensors().find(tensor);
  if (found == file_.tensors().end()) return {};
  const TensorEntry& entry = found->second;
  if (file_.type_of(tensor).dtype != DType::kFloat32 || entry.shape != std::vector<int64_t>{pairs}) {
    fail(ErrorKind::kInvalid, "{}: tensor {} must be {} numbers in F32", file_.name(), tensor, pairs);
  }
  std::vector<float> factors(pairs);
  entry.part->read(entry.offset, pairs * static_cast<int64_t>(sizeof(float)), factors.data());
  return factors;
}

}  // namespace estafet::gguf
