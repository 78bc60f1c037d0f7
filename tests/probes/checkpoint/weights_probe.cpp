// weights_probe MODEL TENSOR ROWS COLUMNS prints a quantised matrix as float32, first from its values and then from
// its codes if it has them, so that tests can compare both with a reference. It fails if their digests differ.

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/weights.h"

namespace estafet {
namespace {

// Uneven, so that reads start inside heads and inside blocks of scales.
constexpr int64_t kRowsAtATime = 7;

void decode_codes(const TensorSource& source, int64_t first, int64_t count, float* values) {
  const QuantizedSource& form = *source.quantized;
  std::vector<uint8_t> codes(count * source.columns);
  std::vector<float> scales(codes.size() / form.group_size);
  std::vector<float> offsets(form.kind == CodeKind::kOffset ? scales.size() : 0);
  form.read_rows(first, count, codes.data(), scales.data(), offsets.empty() ? nullptr : offsets.data());
  for (size_t at = 0; at < codes.size(); ++at) {
    const int half_range = form.kind == CodeKind::kSigned ? 1 << (form.bits - 1) : 0;
    const int unsigned_code = (codes[at] + half_range) % 256;
    ESTAFET_CHECK(unsigned_code < 1 << form.bits);
    const float code =
        form.kind == CodeKind::kFloat8 ? float8_to_float(codes[at]) : static_cast<float>(unsigned_code - half_range);
    values[at] = scales[at / form.group_size] * code + (offsets.empty() ? 0 : offsets[at / form.group_size]);
  }
}

uint64_t print_tensor(const std::vector<std::string>& args, bool from_codes) {
  const auto file = gguf::is_gguf_file(args[1]) ? std::make_optional<gguf::File>(args[1]) : std::nullopt;
  const std::unique_ptr<Weights> weights = file ? gguf::open_weights(*file) : open_safetensors(args[1]);
  const std::array<int64_t, 2> shape{std::stoi(args[3]), std::stoi(args[4])};
  const TensorSource source = weights->tensor(args[2], shape);
  ESTAFET_CHECK(source.dtype == DType::kFloat32);
  for (int64_t first = 0; first < source.rows && (source.quantized || !from_codes); first += kRowsAtATime) {
    const int64_t count = std::min(kRowsAtATime, source.rows - first);
    std::vector<float> values(count * source.columns);
    if (from_codes) {
      decode_codes(source, first, count, values.data());
    } else {
      source.read_rows(first, count, values.data());
    }
    ESTAFET_CHECK(std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size());
  }
  return weights->digest();
}

}  // namespace
}  // namespace estafet

int main(int count, char** arguments) {
  const std::vector<std::string> args(arguments, arguments + count);
  ESTAFET_CHECK(args.size() == 5);
  const uint64_t digest = estafet::print_tensor(args, /*from_codes=*/false);
  ESTAFET_CHECK(digest == estafet::print_tensor(args, /*from_codes=*/true));
  fmt::print(stderr, "{}", digest);
}
