#pragma once

namespace estafet {

class SparseOps {
 public:
  virtual ~SparseOps() = default;
};

}  // namespace estafet
