#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "checkpoint/binary_file.h"

namespace estafet::gguf {

// Reads a header's fields in turn. Every length is checked against a limit before anything is allocated for it.
class HeaderReader {
 public:
  explicit HeaderReader(const BinaryFile& file) : file_(file) {}

  int64_t position() const { return position_; }

  // Valid until the next read.
  std::string_view bytes(int64_t size);
  uint32_t word();
  // A 64-bit field that `what` names.
  int64_t bounded(int64_t limit, std::string_view what);
  // Bytes that are not UTF-8 become U+FFFD.
  std::string text(int64_t max_bytes);
  // A type, and a value of that type.
  Json typed_value();

  [[noreturn]] void fail_damaged(std::string_view finding) const;

 private:
  template <typename Number>
  Number number();
  Json value(uint32_t type, int depth);
  Json list(int depth);

  const BinaryFile& file_;
  int64_t position_ = 0;
  std::string window_;
  int64_t window_start_ = 0;
  int64_t list_items_ = 0;  // in all lists so far
};

}  // namespace estafet::gguf
