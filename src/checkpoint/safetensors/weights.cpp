#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <map>
#include <string_view>

#include "base/error.h"
#include "base/types.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/safetensors/quantized_tensors.h"
#include "checkpoint/stored_weights.h"
#include "checkpoint/weight_files.h"
#include "checkpoint/weights.h"

namespace estafet {
namespace {

// Follows the values of DType. A tensor's name tells codes from exponents and integers.
constexpr uint64_t kByteEncoding = 256;

// Quantised checkpoints also bring scales for activations and for the cache, which have their own precision here.
constexpr auto kIgnoredScales = std::to_array<std::string_view>(
    {".input_scale", "_proj_input_scale", ".input_zero_point", ".input_global_scale", ".activation_scale",
     "_proj_activation_scale", ".output_scale", ".output_zero_point", ".k_scale", ".v_scale", ".kv_scale", ".q_scale",
     ".prob_scale", ".k_zero_point", ".v_zero_point", ".q_zero_point", "_proj.k_bias", "_proj.v_bias"});

template <typename Stored>
std::vector<int64_t> read_integers(HashingReader& reader, int64_t first, int64_t count) {
  const int64_t columns = reader.row_bytes() / int64_t{sizeof(Stored)};
  const int64_t rows = ceil_div(first + count, columns) - first / columns;
  std::vector<Stored> stored(rows * columns);
  reader.read_rows(first / columns, rows, stored.data());
  const auto begin = stored.begin() + first % columns;
  return {begin, begin + count};
}

class SafetensorsWeights final : public StoredWeights, private TensorStore {
 public:
  SafetensorsWeights(const std::filesystem::path& folder, bool zeros_less_one) : zeros_less_one_(zeros_less_one) {
    const WeightFiles files = find_weight_files(folder);
    origin_ = files.size() == 1 ? folder / files.begin()->first : folder;
    for (const auto& [name, promised] : files) add_file(folder / name, promised);
  }

  bool contains(const std::string& name) const override { return find_matrix(*this, name) != nullptr; }
  bool has_shape(const std::string& name, std::span<const int64_t> shape) const override {
    const StoredTensor* stored = find_stored(name);
    return stored != nullptr && has_logical_shape(*stored, shape);
  }

  TensorSource tensor(const std::string& name, std::span<const int64_t> shape) override {
    if (is_quantized(name, shape)) {
      return open_quantized_matrix(*this, {name, shape, /*turned=*/false, zeros_less_one_});
    }
    const auto [file, stored] = find(name);
    if (!stored->dtype) {
      fail(ErrorKind::kUnsupported,
           "{}: tensor {} is {} of shape {}, but only a matrix can be other than BF16, F16 or F32",
           file->path().string(), name, stored->dtype_name, stored->shape);
    }
    HashingReader& reader = reader_with_shape(name, shape);
    return {*stored->dtype, reader.rows(), shape.back(), std::bind_front(&HashingReader::read_rows, &reader)};
  }

  std::optional<TensorSource> turned_codes(const std::string& name, std::span<const int64_t> shape) override {
    if (!is_quantized(name, shape)) return {};
    return open_quantized_matrix(*this, {name, shape, /*turned=*/true, zeros_less_one_});
  }

  IntegerSource integers(const std::string& name, std::span<const int64_t> shape, int64_t limit) override {
    const auto [file, stored] = find(name);
    const std::string what = fmt::format("{}: tensor {}", file->path().string(), name);
    if (!stored->is_integer()) fail(ErrorKind::kInvalid, "{} is {}, but must be I32 or I64", what, stored->dtype_name);
    const auto read = stored->element_bytes == sizeof(int32_t) ? read_integers<int32_t> : read_integers<int64_t>;
    return [=, &reader = reader_with_shape(name, shape)](int64_t first, int64_t count) {
      std::vector<int64_t> values = read(reader, first, count);
      for (const int64_t value : values) {
        if (value < 0 || value >= limit) fail(ErrorKind::kInvalid, "{} holds {}, not 0 to {}", what, value, limit - 1);
      }
      return values;
    };
  }

  std::vector<std::string> unused() const override {
    std::vector<std::string> names;
    for (const auto& [name, location] : locations_) {
      const auto ends_name = [&](std::string_view suffix) { return name.ends_with(suffix); };
      // transformers saves a block of size 0, such as absent shared experts, as empty tensors.
      const bool empty = location.tensor->begin == location.tensor->end;
      if (handed_out(name) || empty || std::ranges::any_of(kIgnoredScales, ends_name)) continue;
      if (!is_filler_bias(location)) names.push_back(name);
    }
    return names;
  }

 private:
  struct Location {
    const SafetensorsFile* file;
    const StoredTensor* tensor;
  };

  const StoredTensor* find_stored(const std::string& name) const override {
    const auto found = locations_.find(name);
    return found == locations_.end() ? nullptr : found->second.tensor;
  }

  StoredMatrix open_stored(const StoredTensor& tensor, int64_t columns, uint64_t variant) override {
    HashingReader& reader = reader_of(tensor.name, columns, variant);
    return {reader.rows(), columns, tensor.element_bytes, std::bind_front(&HashingReader::read_rows, &reader)};
  }

  std::string origin_of(const StoredTensor* tensor) const override {
    return (tensor != nullptr ? locations_.at(tensor->name).file->path() : origin_).string();
  }

  bool is_quantized(const std::string& name, std::span<const int64_t> shape) const {
    const StoredTensor* stored = find_matrix(*this, name);
    return stored != nullptr && (!stored->dtype || stored->name != name) && (shape.size() == 2 || shape.size() == 3);
  }

  // AutoGPTQ gives a bias of zeros to a projection that has none.
  bool is_filler_bias(Location location) const {
    const auto [file, stored] = location;
    const std::string module = stored->name.substr(0, stored->name.rfind('.') + 1);
    const StoredTensor* scales = find_stored(module + "scales");
    if (stored->name != module + "bias" || !handed_out(module + "qweight") || scales == nullptr || !stored->dtype ||
        stored->shape != std::vector{scales->shape.back()}) {
      return false;
    }
    std::vector<char> bytes(stored->end - stored->begin);
    file->data().read(file->data_offset() + stored->begin, std::ssize(bytes), bytes.data());
    return std::ranges::count(bytes, 0) == std::ssize(bytes);
  }

  Location find(const std::string& name) const {
    if (!locations_.contains(name)) {
      fail(ErrorKind::kInvalid, "{} has no tensor {}, which config.json calls for", origin_.string(), name);
    }
    return locations_.at(name);
  }

  HashingReader& reader_with_shape(const std::string& name, std::span<const int64_t> shape) {
    ESTAFET_CHECK(!shape.empty() && shape.back() > 0);
    const auto [file, stored] = locations_.at(name);
    if (!std::ranges::equal(stored->shape, shape)) {
      fail(ErrorKind::kInvalid, "{}: tensor {} has shape {}, but config.json calls for {}", file->path().string(), name,
           stored->shape, shape);
    }
    return reader_of(name, shape.back());
  }

  HashingReader& reader_of(const std::string& name, int64_t columns, uint64_t variant = 0) {
    const auto [file, stored] = locations_.at(name);
    const int64_t row_bytes = columns * stored->element_bytes;
    const uint64_t encoding = stored->dtype ? static_cast<uint64_t>(*stored->dtype) : kByteEncoding;
    return hand_out(name, {&file->data(), file->data_offset() + stored->begin,
                           (stored->end - stored->begin) / row_bytes, row_bytes, encoding + variant});
  }

  void add_file(const std::filesystem::path& path, std::span<const std::string> promised) {
    const SafetensorsFile& file = files_.emplace_back(path);
    for (const StoredTensor& stored : file.tensors()) {
      const auto [location, added] = locations_.try_emplace(stored.name, Location{&file, &stored});
      if (!added) {
        fail(ErrorKind::kInvalid, "tensor {} is in both {} and {}", stored.name, location->second.file->path().string(),
             path.string());
      }
    }
    for (const std::string& name : promised) {
      if (!locations_.contains(name) || locations_.at(name).file != &file) {
        fail(ErrorKind::kInvalid, "{} has no tensor {}, although {} places it there", path.string(), name,
             kWeightsIndexFile);
      }
    }
  }

  bool zeros_less_one_;
  std::filesystem::path origin_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, Location> locations_;
};

}  // namespace

std::unique_ptr<Weights> open_safetensors(const std::filesystem::path& folder, const QuantizationScheme& scheme) {
  return std::make_unique<SafetensorsWeights>(folder, scheme.zeros_less_one);
}

}  // namespace estafet
