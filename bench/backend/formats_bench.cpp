// The CPU's products with every format of quantised weights, on default_thread_count() threads, at the shape of an MLP
// of Qwen3-8B. It takes about a minute. Arguments name the formats to run; `--cpu-time` takes one thread and counts
// only the time that it ran, to compare kernels on a busy machine.
//
// "decode" is the bytes of weights that one row reads in a second, over the measured bandwidth. The other columns are
// the speed with so many rows, over that of `-q int4`.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <string_view>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/roofline.h"
#include "base/hash.h"
#include "base/random_codes.h"

namespace estafet {
namespace {

constexpr int kHidden = 4096;
constexpr int kMlpSize = 12288;
constexpr double kMlpWeights = 3.0 * kHidden * kMlpSize;
// Enough that weights come from memory, as they do in the whole model.
constexpr int kLayers = 4;
constexpr std::array kRowCounts{1, 2, 4, 16, 256};

struct Format {
  std::string_view name;
  QuantizedForm form;  // sizes of -1 stand for a whole row
  bool ordered = false;
  Quantization rounding = Quantization::kNone;
};

std::vector<Format> formats() {
  using enum CodeKind;
  using Factor = FactorType;
  constexpr Factor kHalf = Factor::kFloat16;
  // The values do not matter to the speed.
  constexpr std::array<int8_t, 16> kLevels{-120, -99, -80, -60, -45, -30, -20, -9, 1, 12, 25, 40, 55, 70, 90, 115};
  return {{.name = "-q int8", .rounding = Quantization::kInt8},
          {"AWQ,GPTQ", {kZeroPoint, 4, 128, kHalf}},
          {"GPTQ-ordered", {kZeroPoint, 4, 128, kHalf}, /*ordered=*/true},
          {"W4A16", {kSigned, 4, 128, Factor::kBFloat16}},
          {"NVFP4", {kFloat4, 4, 16, Factor::kFloat8, -1}},
          {"MXFP4", {kFloat4, 4, 32, Factor::kExponent}},
          {"Q4_0", {kSigned, 4, 32, kHalf}},
          {"Q4_1", {kOffset, 4, 32, kHalf}},
          {"Q4_K", {kOffset, 4, 32, Factor::kInt8, 256, kHalf}},
          {"IQ4_NL", {kTable, 4, 32, kHalf, 0, kHalf, kLevels}},
          {"IQ4_XS", {kTable, 4, 32, Factor::kInt8, 256, kHalf, kLevels}},
          {"Q2_K", {kOffset, 2, 16, Factor::kUint4, 256, kHalf}},
          {"Q3_K", {kSigned, 3, 16, Factor::kInt8, 256, kHalf}},
          {"Q5_0", {kSigned, 5, 32, kHalf}},
          {"Q5_K", {kOffset, 5, 32, Factor::kInt8, 256, kHalf}},
          {"Q6_K", {kSigned, 6, 16, Factor::kInt8, 256, kHalf}},
          {"Q8_0", {kSigned, 8, 32, kHalf}},
          {"W8A8", {kSigned, 8, -1, Factor::kBFloat16}},
          {"FP8", {kFloat8, 8, 128, Factor::kFloat32}}};
}

// Every row is the same, which keeps loading short.
TensorSource matrix_in(const Format& format, int rows, int columns) {
  std::vector<uint16_t> values(columns);
  for (int i = 0; i < columns; ++i) values[i] = (mix64(i) & 0x807fU) | 0x3c80U;
  TensorSource source{DType::kBFloat16, rows, columns, [values](int64_t /*first*/, int64_t count, void* destination) {
                        auto* next = static_cast<uint16_t*>(destination);
                        for (int64_t row = 0; row < count; ++row) next = std::ranges::copy(values, next).out;
                      }};
  if (format.rounding != Quantization::kNone) return source;
  QuantizedForm form = format.form;
  if (form.group_size < 0) form.group_size = columns;
  if (form.block_size < 0) form.block_size = columns;
  source.quantized = make_random_codes(form, columns, /*seed=*/0, 0.02F);
  if (!format.ordered) return source;
  std::vector<int32_t> order(columns);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [](int32_t column) { return mix64(column); });
  source.quantized->order = std::make_shared<const std::vector<int32_t>>(std::move(order));
  return source;
}

class Mlps {
 public:
  Mlps(const Format& format, bool cpu_time)
      : backend_(make_cpu_backend({.threads = cpu_time ? 1 : default_thread_count(), .quantization = format.rounding})),
        clock_(cpu_time ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC) {
    const TensorSource inner = matrix_in(format, kMlpSize, kHidden);
    for (int layer = 0; layer < (cpu_time ? 1 : kLayers); ++layer) {
      layers_.push_back({backend_->load_linear({.weights = {inner, inner}, .gated = true}),
                         backend_->load_linear({{matrix_in(format, kHidden, kMlpSize)}})});
    }
  }

  double layer_bytes() const { return static_cast<double>(backend_->weight_bytes()) / count_of(layers_); }

  double time_next_layer(int rows) {
    const auto& [inner, down] = layers_[next_++ % layers_.size()];
    const Tensor input = backend_->buffer(0, rows, kHidden, DType::kFloat32);
    const Tensor gated = backend_->buffer(1, rows, kMlpSize, DType::kFloat32);
    const Tensor output = backend_->buffer(2, rows, kHidden, DType::kFloat32);
    backend_->upload(std::vector<float>(static_cast<size_t>(rows) * kHidden, 0.5F).data(), input);
    const double start = now();
    backend_->linear(*inner, input, gated, {});
    backend_->linear(*down, gated, output, {});
    return now() - start;
  }

 private:
  double now() const {
    timespec time{};
    clock_gettime(clock_, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  }

  std::unique_ptr<Backend> backend_;
  clockid_t clock_;
  std::vector<std::array<std::unique_ptr<Linear>, 2>> layers_;
  size_t next_ = 0;
};

// The two take turns, so that they meet the same disturbances, and each keeps its best time.
void print_row(std::string_view name, Mlps& mlps, Mlps& int4, double bandwidth, bool brief) {
  fmt::print("{:<13}{:>6.2f}", name, 8 * mlps.layer_bytes() / kMlpWeights);
  for (const int rows : kRowCounts) {
    double own = std::numeric_limits<double>::infinity();
    double reference = own;
    for (int round = 0; round < (rows > 16 ? 3 : 12) / (brief ? 3 : 1); ++round) {
      own = std::min(own, mlps.time_next_layer(rows));
      reference = std::min(reference, int4.time_next_layer(rows));
    }
    if (rows == 1) fmt::print("{:>7.0f}%", 100 * mlps.layer_bytes() / own / bandwidth);
    fmt::print("{:>8.2f}", reference / own);
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace estafet

int main(int argc, char** argv) {
  using namespace estafet;
  std::vector<std::string_view> names(argv + 1, argv + argc);
  const bool cpu_time = std::erase(names, "--cpu-time") > 0;
  const double bandwidth = measure_roofline(cpu_time ? 1 : default_thread_count()).read_bytes_per_second;
  fmt::print("Read bandwidth: {:.1f} GB/s\n{:<13}{:>6}{:>8}", bandwidth / 1e9, "format", "bits", "decode");
  for (const int rows : kRowCounts) fmt::print("{:>8}", rows);
  fmt::print("\n");
  Mlps int4({.rounding = Quantization::kInt4}, cpu_time);
  print_row("-q int4", int4, int4, bandwidth, cpu_time);
  for (const Format& format : formats()) {
    if (!names.empty() && std::ranges::count(names, format.name) == 0) continue;
    Mlps mlps(format, cpu_time);
    print_row(format.name, mlps, int4, bandwidth, cpu_time);
  }
}
