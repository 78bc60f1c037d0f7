#include "checkpoint/safetensors/quantized_tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/types.h"
#include "checkpoint/safetensors/scaled_matrix.h"
#include "checkpoint/stored_weights.h"

namespace estafet {
namespace {

using Shape = std::vector<int64_t>;

constexpr auto kPackedBits = std::to_array({4, 8, 2, 3, 5, 6});
// Where AWQ puts each of eight neighbouring outputs in a word.
constexpr auto kAwqPlaces = std::to_array({0, 4, 1, 5, 2, 6, 3, 7});
constexpr int kMxGroupSize = 32;

int64_t words_for(int64_t numbers, int bits) { return ceil_div<int64_t>(numbers * bits, 32); }

Shape with_columns(std::span<const int64_t> shape, int64_t columns) {
  Shape changed(shape.begin(), shape.end());
  changed.back() = columns;
  return changed;
}

Shape with_sides_swapped(Shape shape) {
  std::swap(shape[shape.size() - 2], shape.back());
  return shape;
}

// With its dot. Empty for a stack, which is no module's `weight`.
std::string module_of_weight(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : "";
}

bool holds_bytes(const StoredTensor& tensor) { return tensor.is_byte() || tensor.dtype_name == "U8"; }

std::optional<FactorType> scale_type_of(const StoredTensor& tensor) {
  if (tensor.is_exponent()) return FactorType::kExponent;
  if (tensor.is_float8()) return FactorType::kFloat8;
  if (!tensor.dtype) return {};
  if (tensor.dtype == DType::kFloat32) return FactorType::kFloat32;
  return tensor.dtype == DType::kFloat16 ? FactorType::kFloat16 : FactorType::kBFloat16;
}

class MatrixOpener {
 public:
  MatrixOpener(TensorStore& store, const MatrixRequest& request)
      : store_(store),
        request_(request),
        name_(request.name),
        shape_(request.shape),
        codes_(*find_matrix(store, request.name)),
        matrix_{.rows = elements_in(shape_) / shape_.back(), .columns = shape_.back()} {}

  TensorSource open() {
    if (codes_.dtype_name == "I32" && codes_.name.ends_with(".qweight") && shape_.size() == 2) {
      open_awq_or_gptq();
    } else if (codes_.dtype_name == "I32" && codes_.name != name_) {
      open_packed_integers();
    } else if (holds_bytes(codes_) && name_.ends_with("_blocks")) {
      open_float4_blocks();
    } else if (holds_bytes(codes_) || codes_.is_float8()) {
      open_bytes();
    } else {
      refuse(codes_, "which is not a supported type of weights", ErrorKind::kUnsupported);
    }
    return make_scaled_source(matrix_);
  }

 private:
  [[noreturn]] void refuse(const StoredTensor& tensor, std::string_view reason,
                           ErrorKind kind = ErrorKind::kInvalid) const {
    fail(kind, "{}: tensor {} is {} of shape {}, {}", store_.origin_of(&tensor), tensor.name, tensor.dtype_name,
         tensor.shape, reason);
  }

  [[noreturn]] void refuse_shape(const StoredTensor& tensor) const {
    refuse(tensor,
           fmt::format("which does not fit the {} weights that config.json calls for", fmt::join(shape_, " x ")));
  }

  const StoredTensor* find_first(std::initializer_list<std::string> names) const {
    for (const std::string& name : names) {
      if (const StoredTensor* tensor = store_.find_stored(name)) return tensor;
    }
    return nullptr;
  }

  const StoredTensor& require_first(std::initializer_list<std::string> names) const {
    const StoredTensor* tensor = find_first(names);
    if (tensor != nullptr) return *tensor;
    fail(ErrorKind::kInvalid, "{} has no tensor {} for its quantised weights", store_.origin_of(nullptr),
         *names.begin());
  }

  // Only codes that keep the name of the weights are turned as those are.
  bool is_turned(const StoredTensor& tensor) const {
    return request_.turned && codes_.name == name_ && tensor.shape.size() == shape_.size();
  }
  Shape upright_shape(const StoredTensor& tensor) const {
    return is_turned(tensor) ? with_sides_swapped(tensor.shape) : tensor.shape;
  }
  StoredMatrix open_upright(const StoredTensor& tensor, int64_t columns) {
    if (!is_turned(tensor)) return store_.open_stored(tensor, columns, 0);
    return turned(store_.open_stored(tensor, tensor.shape.back(), 0), shape_.size() == 3 ? tensor.shape[0] : 1);
  }

  // E4M3, int8, or E2M1 with the first of two in a byte's low half.
  void open_bytes() {
    const Shape stored = upright_shape(codes_);
    const bool float4 =
        holds_bytes(codes_) && matrix_.columns % 2 == 0 && stored == with_columns(shape_, matrix_.columns / 2);
    if (!float4 && !std::ranges::equal(stored, shape_)) refuse_shape(codes_);
    if (!float4 && codes_.dtype_name == "U8") {
      refuse(codes_, "but 8-bit weights must be I8 or F8_E4M3", ErrorKind::kUnsupported);
    }
    matrix_.kind = float4 ? CodeKind::kFloat4 : codes_.is_float8() ? CodeKind::kFloat8 : CodeKind::kSigned;
    matrix_.bits = float4 ? 4 : 8;
    matrix_.codes = fields_along_rows(open_upright(codes_, stored.back()), matrix_.bits, matrix_.columns);
    open_scales();
    if (matrix_.kind != CodeKind::kSigned) return;
    // No format scales int8 by exponents, so these are FP4 codes of a wider matrix.
    if (matrix_.scale_type == FactorType::kExponent) refuse_shape(codes_);
    if (open_zero_points()) matrix_.codes = shifted_fields(matrix_.codes, matrix_.columns, 128);
    open_column_blocks(name_ + "_g_idx");
  }

  // gpt-oss has a dimension for the bytes of each group.
  void open_float4_blocks() {
    const Shape groups = with_columns(shape_, matrix_.columns / kMxGroupSize);
    Shape blocks = groups;
    blocks.push_back(kMxGroupSize / 2);
    if (matrix_.columns % kMxGroupSize != 0 || codes_.shape != blocks) refuse_shape(codes_);
    const StoredTensor& scales = require_first({name_.substr(0, name_.rfind('_')) + "_scales"});
    if (scales.shape != groups || !scales.is_exponent()) refuse_shape(scales);
    matrix_.kind = CodeKind::kFloat4;
    matrix_.bits = 4;
    matrix_.codes = fields_along_rows(store_.open_stored(codes_, matrix_.columns / 2, 0), 4, matrix_.columns);
    matrix_.block = {1, kMxGroupSize, matrix_.rows};
    matrix_.scales = store_.open_stored(scales, groups.back(), 0);
    matrix_.scale_type = FactorType::kExponent;
  }

  // compressed-tensors adds half of their range to signed codes and zero points.
  void open_packed_integers() {
    const auto* bits = std::ranges::find_if(kPackedBits, [&](int width) {
      return codes_.shape == with_columns(shape_, words_for(matrix_.columns, width));
    });
    if (bits == kPackedBits.end()) refuse_shape(codes_);
    if (const StoredTensor* sides = store_.find_stored(name_ + "_shape")) {
      const bool listed = sides->is_integer() && sides->shape == Shape{std::ssize(shape_)};
      if (!listed || !std::ranges::equal(read_all_integers(*sides), shape_)) refuse_shape(*sides);
    }
    matrix_.bits = *bits;
    matrix_.codes = fields_along_rows(store_.open_stored(codes_, codes_.shape.back(), 0), *bits, matrix_.columns);
    open_scales();
    if (!open_zero_points()) matrix_.codes = shifted_fields(matrix_.codes, matrix_.columns, -(1 << (*bits - 1)));
    open_column_blocks(name_ + "_g_idx");
  }

  // Both have a column for each output. AWQ packs a word with outputs, and GPTQ with inputs.
  void open_awq_or_gptq() {
    const std::string module = module_of_weight(name_);
    const int64_t rows = matrix_.rows;
    const int64_t columns = matrix_.columns;
    const bool awq = rows % 8 == 0 && codes_.shape == Shape{columns, rows / 8};
    const auto* bits = std::ranges::find_if(
        kPackedBits, [&](int width) { return awq || codes_.shape == Shape{words_for(columns, width), rows}; });
    if (bits == kPackedBits.end()) refuse_shape(codes_);
    const StoredTensor& scales = require_first({module + "scales"});
    const StoredTensor& zeros = require_first({module + "qzeros"});
    const int64_t groups = scales.shape.size() == 2 && scales.shape[1] == rows ? scales.shape[0] : 0;
    const auto block = find_scale_block(shape_, Shape{rows, groups}, /*even_groups=*/true);
    const bool listed = store_.find_stored(module + "g_idx") != nullptr;
    if (!scales.dtype || groups == 0 || !(block || listed)) refuse_shape(scales);
    if (zeros.dtype_name != "I32" || zeros.shape != Shape{groups, words_for(rows, *bits)}) refuse_shape(zeros);

    const auto open_turned = [&](const StoredTensor& tensor, uint64_t variant = 0) {
      return turned(store_.open_stored(tensor, tensor.shape.back(), variant));
    };
    const std::span<const int> places = awq ? kAwqPlaces : std::span<const int>();
    const bool less_one = !awq && request_.zeros_less_one;
    matrix_.kind = CodeKind::kZeroPoint;
    matrix_.bits = *bits;
    matrix_.codes = awq ? fields_down_columns(open_turned(codes_), *bits, rows, places)
                        : fields_along_rows(open_turned(codes_), *bits, columns);
    matrix_.block = block.value_or(ScaleBlock{1, 0, rows});
    matrix_.scales = open_turned(scales);
    matrix_.scale_type = scale_type_of(scales).value();
    matrix_.zero_points = shifted_fields(fields_down_columns(open_turned(zeros, less_one ? 1 : 0), *bits, rows, places),
                                         groups, less_one ? 1 : 0, (1U << *bits) - 1);
    open_column_blocks(module + "g_idx");
    if (!block && matrix_.column_blocks.empty()) refuse_shape(scales);
  }

  // Despite its name, weight_scale_inv multiplies too. DeepSeek-V4 has `scale` beside `weight`, and ModelOpt puts
  // `_weight` after the name of a stack.
  void open_scales() {
    const std::string beside = name_.substr(0, name_.rfind('.')) + ".scale";
    const StoredTensor& scales =
        require_first({name_ + "_scale", name_ + "_scale_inv", beside, name_ + "_weight_scale"});
    const std::optional<FactorType> type = scale_type_of(scales);
    const auto block = find_scale_block(shape_, upright_shape(scales), matrix_.kind != CodeKind::kFloat8);
    const bool float4 = matrix_.kind == CodeKind::kFloat4;
    // Only these groups tell FP4 from 8-bit weights of the wrong shape, and from packed integers.
    const bool grouped = block && block->rows == 1 && (block->columns == 16 || block->columns == kMxGroupSize);
    if (!type || !block || (float4 ? !grouped : type == FactorType::kFloat8)) {
      refuse(scales, fmt::format("which is not a supported scale for {} weights", fmt::join(shape_, " x ")),
             ErrorKind::kUnsupported);
    }
    matrix_.block = *block;
    matrix_.scale_type = *type;
    matrix_.scales = open_upright(scales, ceil_div(matrix_.columns, block->columns));
    if (type != FactorType::kFloat8) return;
    check_float8_scales(scales);
    open_units(scales);
  }

  void check_float8_scales(const StoredTensor& scales) {
    constexpr uint8_t kNotANumber = 0x7f;
    matrix_.scales.read_rows = [stored = matrix_.scales, file = store_.origin_of(&scales), name = scales.name](
                                   int64_t first, int64_t count, void* destination) {
      stored.read_rows(first, count, destination);
      const std::span bytes(static_cast<const uint8_t*>(destination), count * stored.columns);
      if (std::ranges::all_of(bytes, [](uint8_t scale) { return scale < kNotANumber; })) return;
      fail(ErrorKind::kInvalid, "{}: tensor {} holds a scale that is negative or NaN", file, name);
    };
  }

  // ModelOpt's global scale multiplies, and that of compressed-tensors divides. A stack may have one for each matrix,
  // or for each gate and each up part.
  void open_units(const StoredTensor& scales) {
    const bool divides = codes_.name != name_;
    const StoredTensor& units = require_first({divides ? name_ + "_global_scale" : scales.name + "_2"});
    const int64_t count = units.dtype ? elements_in(units.shape) : 0;
    const bool stacked = shape_.size() == 3 && (count == shape_[0] || (count == 2 * shape_[0] && shape_[1] % 2 == 0));
    if (count != 1 && !stacked) refuse_shape(units);
    const std::vector<uint8_t> bytes = store_.open_stored(units, count, 0).read(0, 1);
    matrix_.units.resize(count);
    for (int64_t index = 0; index < count; ++index) {
      const float stored = factor_at(bytes.data(), scale_type_of(units).value(), index);
      matrix_.units[index] = divides ? 1 / stored : stored;
      if (!std::isfinite(matrix_.units[index])) refuse(units, fmt::format("and holds {}, which is no scale", stored));
    }
  }

  // Those of compressed-tensors: int8, or packed as the codes are but down the rows. False if there are none.
  bool open_zero_points() {
    const StoredTensor* zeros = store_.find_stored(name_ + "_zero_point");
    if (zeros == nullptr) return false;
    const StoredMatrix& scales = matrix_.scales;
    const int64_t matrix_rows = shape_[shape_.size() - 2];
    Shape packed = with_columns(shape_, scales.columns);
    packed[packed.size() - 2] = words_for(matrix_rows, matrix_.bits);
    if (zeros->is_byte() && elements_in(zeros->shape) == scales.rows * scales.columns) {
      const FieldReader bytes = fields_along_rows(open_upright(*zeros, scales.columns), 8, scales.columns);
      matrix_.zero_points = shifted_fields(bytes, scales.columns, 1 << (matrix_.bits - 1), (1U << matrix_.bits) - 1);
    } else if (zeros->dtype_name == "I32" && zeros->shape == packed && scales.rows == matrix_.rows) {
      matrix_.zero_points =
          fields_down_columns(store_.open_stored(*zeros, scales.columns, 0), matrix_.bits, matrix_rows);
    } else {
      refuse_shape(*zeros);
    }
    matrix_.kind = CodeKind::kZeroPoint;
    return true;
  }

  void open_column_blocks(const std::string& name) {
    const StoredTensor* list = store_.find_stored(name);
    if (list == nullptr) return;
    if (!list->is_integer() || list->shape != Shape{matrix_.columns}) refuse_shape(*list);
    std::vector<int64_t> blocks = read_all_integers(*list);
    // compressed-tensors leaves all -1 in a list that it never filled in.
    if (std::ranges::count(blocks, -1) == matrix_.columns) return;
    const auto [least, most] = std::ranges::minmax(blocks);
    if (least < 0 || most >= matrix_.scales.columns) {
      refuse(*list, fmt::format("and holds {}, but its groups are 0 to {}", least < 0 ? least : most,
                                matrix_.scales.columns - 1));
    }
    matrix_.column_blocks = std::move(blocks);
  }

  std::vector<int64_t> read_all_integers(const StoredTensor& list) {
    const StoredMatrix stored = store_.open_stored(list, list.shape.back(), 0);
    std::vector<int64_t> wide(stored.columns);
    if (stored.element_bytes == sizeof(int64_t)) {
      stored.read_rows(0, 1, wide.data());
      return wide;
    }
    std::vector<int32_t> narrow(stored.columns);
    stored.read_rows(0, 1, narrow.data());
    return {narrow.begin(), narrow.end()};
  }

  TensorStore& store_;
  const MatrixRequest& request_;
  const std::string& name_;
  std::span<const int64_t> shape_;
  const StoredTensor& codes_;
  ScaledMatrix matrix_;
};

}  // namespace

const StoredTensor* find_matrix(const TensorStore& store, const std::string& name) {
  if (const StoredTensor* plain = store.find_stored(name)) return plain;
  if (const StoredTensor* packed = store.find_stored(name + "_packed")) return packed;
  const std::string module = module_of_weight(name);
  return module.empty() ? nullptr : store.find_stored(module + "qweight");
}

TensorSource open_quantized_matrix(TensorStore& store, const MatrixRequest& request) {
  ESTAFET_CHECK(request.shape.size() == 2 || request.shape.size() == 3);
  return MatrixOpener(store, request).open();
}

bool has_logical_shape(const StoredTensor& tensor, std::span<const int64_t> shape) {
  return std::ranges::equal(tensor.shape, shape) ||
         (holds_bytes(tensor) && tensor.shape == with_columns(shape, shape.back() / 2));
}

}  // namespace estafet
