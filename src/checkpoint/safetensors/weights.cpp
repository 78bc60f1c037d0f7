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
#include "checkpoint/safetensors/scaled_matrix.h"
#include "checkpoint/stored_weights.h"
#include "checkpoint/weight_files.h"
#include "checkpoint/weights.h"

namespace estafet {
namespace {

// Follows the values of DType. A tensor's name tells codes from exponents and integers.
constexpr uint64_t kByteEncoding = 256;

// FP8 checkpoints also bring scales for activations and for the cache, which keep their own precision here.
constexpr auto kIgnoredScales =
    std::to_array<std::string_view>({".input_scale", ".input_zero_point", ".output_scale", ".k_scale", ".v_scale",
                                     ".kv_scale", ".q_scale", ".prob_scale"});

template <typename Stored>
std::vector<int64_t> read_integers(HashingReader& reader, int64_t first, int64_t count) {
  const int64_t columns = reader.row_bytes() / int64_t{sizeof(Stored)};
  const int64_t rows = ceil_div(first + count, columns) - first / columns;
  std::vector<Stored> stored(rows * columns);
  reader.read_rows(first / columns, rows, stored.data());
  const auto begin = stored.begin() + first % columns;
  return {begin, begin + count};
}

std::vector<int64_t> with_columns_divided(std::span<const int64_t> shape, int divisor) {
  std::vector<int64_t> divided(shape.begin(), shape.end());
  divided.back() /= divisor;
  return divided;
}

// Only its shape tells FP4, which is stored two to a byte, from 8-bit integers.
bool holds_float4(const StoredTensor& stored, std::span<const int64_t> shape) {
  return shape.back() % kFloat4GroupSize == 0 && stored.shape == with_columns_divided(shape, 2);
}

class SafetensorsWeights final : public StoredWeights {
 public:
  explicit SafetensorsWeights(const std::filesystem::path& folder) {
    const WeightFiles files = find_weight_files(folder);
    origin_ = files.size() == 1 ? folder / files.begin()->first : folder;
    for (const auto& [name, promised] : files) add_file(folder / name, promised);
  }

  bool contains(const std::string& name) const override { return locations_.contains(name); }
  bool has_shape(const std::string& name, std::span<const int64_t> shape) const override {
    return contains(name) && std::ranges::equal(locations_.at(name).tensor->shape, shape);
  }

  TensorSource tensor(const std::string& name, std::span<const int64_t> shape) override {
    const auto [file, stored] = find(name);
    if (stored->dtype) {
      HashingReader& reader = reader_with_shape(name, shape);
      return {*stored->dtype, reader.rows(), shape.back(), std::bind_front(&HashingReader::read_rows, &reader)};
    }
    if (shape.size() == 2 || shape.size() == 3) {
      if (stored->is_float8()) return float8_matrix(name, shape);
      if (stored->is_byte() && holds_float4(*stored, shape)) return float4_matrix(name, shape);
    }
    fail(ErrorKind::kUnsupported,
         "{}: tensor {} is {} of shape {}, but only BF16, F16, F32 and matrices in F8_E4M3 or packed FP4 are supported",
         file->path().string(), name, stored->dtype_name, stored->shape);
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
      if (!handed_out(name) && !empty && std::ranges::none_of(kIgnoredScales, ends_name)) names.push_back(name);
    }
    return names;
  }

 private:
  struct Location {
    const SafetensorsFile* file;
    const StoredTensor* tensor;
  };

  Location find(const std::string& name) const {
    if (!contains(name)) {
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

  HashingReader& reader_of(const std::string& name, int64_t columns) {
    const auto [file, stored] = locations_.at(name);
    const int64_t row_bytes = columns * stored->element_bytes;
    const uint64_t encoding = stored->dtype ? static_cast<uint64_t>(*stored->dtype) : kByteEncoding;
    return hand_out(name, {&file->data(), file->data_offset() + stored->begin,
                           (stored->end - stored->begin) / row_bytes, row_bytes, encoding});
  }

  // Despite its name, weight_scale_inv multiplies too. DeepSeek-V4 has `scale` beside `weight`.
  std::string scale_name_of(const std::string& name) const {
    for (const std::string& known : {name + "_scale_inv", name.substr(0, name.rfind('.')) + ".scale"}) {
      if (contains(known)) return known;
    }
    return name + "_scale";
  }

  // The scales of the matrix `name`, if `fits` their shape.
  const StoredTensor& find_scales(const std::string& name, std::span<const int64_t> shape,
                                  const std::function<bool(std::span<const int64_t>)>& fits) const {
    const std::string scale_name = scale_name_of(name);
    if (!contains(scale_name)) {
      fail(ErrorKind::kInvalid, "{} has no tensor {} for its quantised weights", origin_.string(), scale_name);
    }
    const auto [file, stored] = locations_.at(scale_name);
    if ((stored->dtype || stored->is_exponent()) && fits(stored->shape)) return *stored;
    fail(ErrorKind::kUnsupported, "{}: tensor {} is {} of shape {}, which is not a supported scale for {} weights",
         file->path().string(), scale_name, stored->dtype_name, stored->shape, fmt::join(shape, " x "));
  }

  TensorSource float8_matrix(const std::string& name, std::span<const int64_t> shape) {
    HashingReader& codes = reader_with_shape(name, shape);
    const StoredTensor& scales =
        find_scales(name, shape, [&](auto grid) { return find_scale_block(shape, grid).has_value(); });
    const ScaleBlock block = find_scale_block(shape, scales.shape).value();
    return make_float8_source(codes, reader_of(scales.name, ceil_div(shape.back(), block.columns)), scales.dtype,
                              block);
  }

  TensorSource float4_matrix(const std::string& name, std::span<const int64_t> shape) {
    const std::vector<int64_t> groups = with_columns_divided(shape, kFloat4GroupSize);
    const StoredTensor& scales = find_scales(name, shape, [&](auto grid) { return std::ranges::equal(grid, groups); });
    return make_float4_source(reader_of(name, shape.back() / 2), reader_of(scales.name, groups.back()), scales.dtype);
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
      if (!contains(name) || locations_.at(name).file != &file) {
        fail(ErrorKind::kInvalid, "{} has no tensor {}, although {} places it there", path.string(), name,
             kWeightsIndexFile);
      }
    }
  }

  std::filesystem::path origin_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, Location> locations_;
};

}  // namespace

std::unique_ptr<Weights> open_safetensors(const std::filesystem::path& folder) {
  return std::make_unique<SafetensorsWeights>(folder);
}

}  // namespace estafet
