#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/types.h"
#include "checkpoint/gguf/architectures.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/gguf/tensor_rules.h"
#include "checkpoint/gguf/tensor_views.h"

namespace estafet::gguf {
namespace {

// Keeps GGUF's type ids apart from the encodings of safetensors.
constexpr uint64_t kFirstGgufEncoding = 1U << 16U;

using Undo = float (*)(float stored);

std::vector<int64_t> without_ones(std::span<const int64_t> shape) {
  std::vector<int64_t> sides(shape.begin(), shape.end());
  std::erase(sides, 1);
  return sides;
}

// The first of `count` outputs among the stored ones, if the shapes fit. The converter adds and drops sides of 1 at
// will, and folds some vectors.
std::optional<int64_t> find_slice(const TensorMatch& tensor, std::span<const int64_t> stored,
                                  std::span<const int64_t> shape) {
  const Slice slice = tensor.rule->slice;
  const auto if_fits = [](bool fits, int64_t first) { return fits ? std::optional(first) : std::nullopt; };
  if (slice == Slice::kAll) {
    return if_fits(shape.size() == 1 ? elements_in(stored) == shape[0] : without_ones(stored) == without_ones(shape),
                   0);
  }
  const bool stacked = slice == Slice::kExpert || slice == Slice::kExpertGate || slice == Slice::kExpertUp;
  if (stored.size() != shape.size() + (stacked ? 1 : 0)) return {};
  const std::span<const int64_t> piece = stored.last(shape.size());
  if (!std::ranges::equal(piece.subspan(1), shape.subspan(1)) || shape.size() > 2) return {};
  const int64_t count = shape[0];
  if (stacked) {
    return if_fits(tensor.expert < stored[0] && piece[0] == (slice == Slice::kExpert ? count : 2 * count),
                   tensor.expert * piece[0] + (slice == Slice::kExpertUp ? count : 0));
  }
  const int64_t from_end = slice == Slice::kNextToLast ? 2 * count : count;
  return if_fits(from_end < piece[0], slice == Slice::kFirst ? 0 : piece[0] - from_end);
}

class GgufWeights final : public StoredWeights {
 public:
  explicit GgufWeights(std::shared_ptr<const File> file)
      : file_(std::move(file)), architecture_(find_architecture(*file_)), keys_(*file_) {}

  bool contains(const std::string& name) const override {
    return find_stored_tensor(*file_, name) || find_stored_key(name);
  }

  TensorSource tensor(const std::string& model_name, std::span<const int64_t> shape) override {
    const TensorMatch tensor = find(model_name, /*of_integers=*/false);
    const std::vector<int64_t>& stored = file_->tensors().at(tensor.name).shape;
    const std::optional<int64_t> first = find_slice(tensor, stored, shape);
    const Undo undo = find_undo(tensor.name);
    const bool by_elements = shape.size() == 1 || undo != nullptr;
    int64_t columns = by_elements && stored.back() > 1 ? stored.back() : shape.back();
    // The digest hashes row by row, and takes each element of such a bias as a row. Changing that changes the identity.
    if (shape.size() == 1 && has_rope_pairs(tensor)) columns = 1;
    if (!first || columns % file_->type_of(tensor.name).block_size != 0) fail_shape(tensor.name, shape);

    const int64_t output_size = by_elements ? 1 : columns;
    const bool shuffles_inputs = tensor.rule->shuffle == Shuffle::kTiledInputs;
    Selection outputs{*first, elements_in(shape) / output_size};
    Selection inputs{0, columns};
    Selection& shuffled = shuffles_inputs ? inputs : outputs;
    const int64_t available = shuffles_inputs ? columns : elements_in(stored) / output_size;
    shuffled.order = find_order(tensor.rule->shuffle, shuffled);
    const int64_t covered = shuffled.first + shuffled.count - shuffled.order.start;
    if (shuffled.order.start < 0 || shuffled.order.start + round_up(covered, shuffled.order.grid_size()) > available) {
      fail_shape(tensor.name, shape);
    }
    used_values_[tensor.name][*first] = elements_in(shape);

    const TensorType& type = file_->type_of(tensor.name);
    HashingReader& reader = reader_of(tensor, columns);
    if (!by_elements) return view_rows(reader, type, outputs, inputs.order);
    return view_elements(
        view_rows(reader, type, {0, reader.rows()}, {}), outputs, shape.back(),
        undo != nullptr ? undo : [](float value) { return value; });
  }

  IntegerSource integers(const std::string& model_name, std::span<const int64_t> shape, int64_t limit) override {
    const std::optional<std::string_view> key = find_stored_key(model_name);
    const IntegerSource read = key ? integers_of_key(*key, elements_in(shape)) : integers_of_tensor(model_name, shape);
    return [=, this](int64_t first, int64_t count) {
      std::vector<int64_t> values = read(first, count);
      if (std::ranges::all_of(values, [&](int64_t value) { return value >= 0 && value < limit; })) return values;
      fail(ErrorKind::kInvalid, "{}: {} must hold numbers from 0 to {}", file_->name(), usual_stored_name(model_name),
           limit - 1);
    };
  }

  // Also those of which only some slices were asked for.
  std::vector<std::string> unused() const override {
    std::vector<std::string> names;
    for (const auto& [name, entry] : file_->tensors()) {
      int64_t used = 0;
      if (const auto slices = used_values_.find(name); slices != used_values_.end()) {
        for (const auto& [first, values] : slices->second) used += values;
      }
      if (used != elements_in(entry.shape) && !is_spare(name)) names.push_back(name);
    }
    return names;
  }

 private:
  TensorMatch find(const std::string& model_name, bool of_integers) const {
    const std::optional<TensorMatch> tensor = find_stored_tensor(*file_, model_name);
    if (!tensor) {
      fail(ErrorKind::kInvalid, "{} has no tensor {}, which its settings call for", file_->name(),
           usual_stored_name(model_name));
    }
    if (const TensorType& type = file_->type_of(tensor->name); (type.dtype == DType::kInt32) != of_integers) {
      fail(ErrorKind::kInvalid, "{}: tensor {} cannot be {}", file_->name(), tensor->name, type.name);
    }
    return *tensor;
  }

  IntegerSource integers_of_key(std::string_view key, int64_t size) const {
    const Json* list = keys_.find(key);
    const auto is_integer = [](const Json& item) { return item.is_number_integer(); };
    if (list == nullptr || !list->is_array() || std::ssize(*list) != size ||
        !std::all_of(list->begin(), list->end(), is_integer)) {
      keys_.reject(key, fmt::format("it must be a list of {} integers", size));
    }
    return [values = list->get<std::vector<int64_t>>()](int64_t first, int64_t count) {
      return std::vector(values.begin() + first, values.begin() + first + count);
    };
  }

  IntegerSource integers_of_tensor(const std::string& model_name, std::span<const int64_t> shape) {
    const TensorMatch tensor = find(model_name, /*of_integers=*/true);
    if (!std::ranges::equal(file_->tensors().at(tensor.name).shape, shape)) fail_shape(tensor.name, shape);
    used_values_[tensor.name][0] = elements_in(shape);
    return [&reader = reader_of(tensor, /*columns=*/1)](int64_t first, int64_t count) {
      std::vector<int32_t> values(count);
      reader.read_rows(first, count, values.data());
      return std::vector<int64_t>(values.begin(), values.end());
    };
  }

  [[noreturn]] void fail_shape(const std::string& name, std::span<const int64_t> shape) const {
    fail(ErrorKind::kInvalid, "{}: tensor {} has shape {}, but its settings call for {}", file_->name(), name,
         file_->tensors().at(name).shape, shape);
  }

  // Subtracting the one is exact, since the converter added it in float32.
  Undo find_undo(const std::string& name) const {
    if (name.ends_with(".ssm_a")) return [](float rate) { return static_cast<float>(std::log(-double{rate})); };
    if (architecture_.has(kNormsPlusOne) && name.find("norm") != std::string::npos &&
        !name.ends_with(".ssm_norm.weight")) {
      return [](float gain) { return gain - 1; };
    }
    return nullptr;
  }

  Transposition find_order(Shuffle shuffle, const Selection& selection) const {
    if (shuffle == Shuffle::kNone) return {};
    if (shuffle == Shuffle::kRopePairs) {
      return architecture_.has(kRopePairs) ? Transposition{selection.first, 2, std::max(keys_.head_size() / 2, 1)}
                                           : Transposition{};
    }
    if (shuffle != Shuffle::kByKeyHead && !architecture_.has(kTiledHeads)) return {};
    const DeltaNetSizes net = keys_.delta_net();
    const int64_t share = net.heads / net.key_heads;
    if (shuffle == Shuffle::kByKeyHead) return {0, 2, net.key_heads, share};
    const int64_t unit = shuffle == Shuffle::kTiledHeads ? 1 : net.value_size;
    return {selection.first + selection.count - net.heads * unit, net.key_heads, share, unit};
  }

  bool has_rope_pairs(const TensorMatch& tensor) const {
    return tensor.rule->shuffle == Shuffle::kRopePairs && architecture_.has(kRopePairs);
  }

  HashingReader& reader_of(const TensorMatch& tensor, int64_t columns) {
    const TensorEntry& entry = file_->tensors().at(tensor.name);
    const TensorType& type = file_->type_of(tensor.name);
    const uint64_t head_size = has_rope_pairs(tensor) ? keys_.head_size() : 0;
    return hand_out(tensor.name,
                    {entry.part, entry.offset, elements_in(entry.shape) / columns,
                     columns / type.block_size * type.block_bytes, kFirstGgufEncoding + type.id + (head_size << 32U)});
  }

  // The rope's factors, layers that predict further tokens, unused keys and values, the routing of images, and a
  // second form of kv_b.
  bool is_spare(const std::string& name) const {
    if (!name.starts_with("blk.")) return name.starts_with("rope_");
    const size_t dot = name.find('.', 4);
    const int layer = parse_exactly<int>(name.substr(4, dot - 4)).value_or(-1);
    if (layer < 0 || dot == std::string::npos || layer >= keys_.required_count("block_count")) return false;
    const std::string module = name.substr(dot + 1, name.rfind('.') - dot - 1);
    if (module == "attn_k" || module == "attn_v" || module == "attn_k_norm" || module == "attn_qkv") {
      return layer >= keys_.layers() - keys_.count_or_zero("attention.shared_kv_layers");
    }
    const bool has_kv_b = handed_out(name.substr(0, dot) + ".attn_kv_b.weight");
    return layer >= keys_.layers() || module == "exp_probs_b_vl" ||
           (has_kv_b && (module == "attn_k_b" || module == "attn_v_b"));
  }

  std::shared_ptr<const File> file_;
  const Architecture& architecture_;
  ModelKeys keys_;
  std::map<std::string, std::map<int64_t, int64_t>> used_values_;  // by tensor, and by a slice's first output
};

}  // namespace

std::unique_ptr<Weights> open_weights(std::shared_ptr<const File> file) {
  return std::make_unique<GgufWeights>(std::move(file));
}

}  // namespace estafet::gguf
