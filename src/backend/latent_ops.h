#pragma once

namespace estafet {

class LatentOps {
 public:
  virtual ~LatentOps() = default;
};

}  // namespace estafet
