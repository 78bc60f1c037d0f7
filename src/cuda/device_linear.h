#pragma once

#include <memory>
#include <vector>

#include "backend/tensor.h"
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

}  // namespace estafet::cuda
