#pragma once

namespace estafet {

class ExpertOps {
 public:
  virtual ~ExpertOps() = default;
};

}  // namespace estafet
