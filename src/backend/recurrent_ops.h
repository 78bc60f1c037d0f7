#pragma once

namespace estafet {

class RecurrentOps {
 public:
  virtual ~RecurrentOps() = default;
};

}  // namespace estafet
