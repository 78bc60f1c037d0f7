#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace estafet::bpe {

// Many short strings in one allocation.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    offsets_.push_back(bytes_.size());
  }

  size_t size() const { return offsets_.size() - 1; }

  std::string_view operator[](size_t index) const {
    return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
  }

 private:
  std::string bytes_;
  std::vector<size_t> offsets_{0};
};

}  // namespace estafet::bpe
