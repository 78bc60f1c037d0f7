#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "backend/linear.h"
#include "backend/tensor.h"
#include "base/thread_pool.h"
#include "cache/part.h"
#include "cuda/host_copier.h"
#include "cuda/kernels/product_arguments.h"
#include "cuda/memory.h"

namespace estafet::cuda {

// Row-major bfloat16, which CUTLASS reads too, or codes. A gated one alternates kGateRun rows of each of its two parts.
struct DeviceMatrix {
  Projection projection;  // any biases are one for each of `rows` rounded up to kMmaRows
  int rows = 0;
  int outputs = 0;
};

// What a launch needs to know of all the projections of a bank.
struct BankTable {
  std::vector<const Linear*> members;
  Allocation projections;
  bool has_plain = false;
  bool has_coded = false;
  bool rearranges = false;       // some input must be reordered or mixed
  bool rearranges_alike = true;  // and then all in the same way
};

// Neighbouring sources that are stored alike share a part. The parts' outputs lie side by side.
struct DeviceLinear final : Linear {
  std::vector<DeviceMatrix> parts;
  std::vector<std::shared_ptr<const Allocation>> memory;
  int inputs = 0;
  int outputs = 0;
  Epilogue epilogue = Epilogue::kNone;
  GateForm gate;
  mutable BankTable bank;  // of the bank that starts with this, from its first use on
};

// In elements. Rows that start on a cache line are read in the fewest pieces.
inline constexpr int kWeightRowAlignment = 64;

// Moves projections into the device's memory, as bfloat16 or as the codes that they have or are rounded to.
class MatrixLoader {
 public:
  MatrixLoader(std::shared_ptr<Device> device, HostCopier& copier, int threads, Quantization quantization)
      : device_(std::move(device)), copier_(copier), pool_(threads), quantization_(quantization) {}

  std::unique_ptr<DeviceLinear> load(const LinearSource& source);

  int64_t loaded_bytes() const { return loaded_bytes_; }
  // The most that a token brings to one product, and the most that any product makes of it.
  int widest_input() const { return widest_input_; }
  int widest_output() const { return widest_output_; }
  // The most weights of any quantised matrix that is not an expert's.
  int64_t largest_coded() const { return largest_coded_; }

 private:
  // Sources that become one matrix.
  struct Run {
    std::vector<TensorSource> weights;
    std::span<const TensorSource> biases;
    bool gated = false;
    bool mixed = false;
  };

  DeviceMatrix load_matrix(const Run& run, DeviceLinear& owner);
  Matrix upload_plain(const Run& run, int rows, DeviceLinear& owner);
  Projection upload_coded(const Run& run, Coding coding, int rows, DeviceLinear& owner);
  Global<const float> upload_biases(const Run& run, int rows, DeviceLinear& owner);
  Global<const float> factor_list(const QuantizedForm& form);
  // Calls load(lot) on the pool's threads for runs of whole strips.
  void for_each_lot(int rows, int64_t row_bytes, const std::function<void(Range)>& load);
  // It lasts as long as `owner`.
  Global<std::byte> take(int64_t bytes, DeviceLinear& owner);

  std::shared_ptr<Device> device_;
  HostCopier& copier_;
  ThreadPool pool_;
  Quantization quantization_;
  std::shared_ptr<Allocation> chunk_;
  int64_t chunk_used_ = 0;
  std::map<std::pair<FactorType, CodeKind>, Allocation> factor_lists_;
  int64_t loaded_bytes_ = 0;
  int widest_input_ = 0;
  int widest_output_ = 0;
  int64_t largest_coded_ = 0;
};

}  // namespace estafet::cuda
