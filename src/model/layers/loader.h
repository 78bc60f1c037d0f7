#pragma once

#include <initializer_list>
#include <memory>
#include <string>

#include "backend/backend.h"
#include "checkpoint/weights.h"

namespace estafet {

// Moves the tensors under one prefix of a checkpoint into a backend.
class Loader {
 public:
  struct Projection {
    const char* name;
    int outputs;
    bool sensitive = false;  // to rounding, so that quantisation leaves it at least 8 bits
  };

  Loader(Weights& weights, Backend& backend, std::string prefix = {});

  Loader under(const std::string& name) const;

  // Several projections of one input become one, with their outputs side by side.
  std::unique_ptr<Linear> linear(std::initializer_list<Projection> projections, int inputs, bool bias) const;
  std::unique_ptr<Linear> gated_linear(const Projection& gate, const Projection& up, int inputs, bool bias) const;
  std::unique_ptr<Norm> norm(const std::string& name, int size, float epsilon) const;

 private:
  LinearSource sources(std::initializer_list<Projection> projections, int inputs, bool bias) const;
  TensorSource tensor(const std::string& name, const char* kind, std::initializer_list<int64_t> shape) const;

  Weights& weights_;
  Backend& backend_;
  std::string prefix_;
};

}  // namespace estafet
