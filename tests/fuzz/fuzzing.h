#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace estafet {

// Each fuzzer defines it. It may throw an Error that blames the input; anything else is a finding.
void fuzz(std::string_view input);

inline void allowing_refusal(const auto& work) {
  try {
    work();
  } catch (const Error& error) {
    ESTAFET_CHECK(error.kind() != ErrorKind::kInternal);
  }
}

// Takes the bytes before the first NUL from the front of `input`, so that one input can hold several.
inline std::string_view take_piece(std::string_view& input) {
  const std::string_view piece = input.substr(0, input.find('\0'));
  input.remove_prefix(piece.size() < input.size() ? piece.size() + 1 : piece.size());
  return piece;
}

// A file in memory with these bytes, until the next call.
inline std::filesystem::path file_of(std::string_view bytes) {
  static const FileDescriptor file(memfd_create("input", 0));
  ESTAFET_CHECK(ftruncate(file.get(), 0) == 0);
  ESTAFET_CHECK(pwrite(file.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return "/proc/self/fd/" + std::to_string(file.get());
}

}  // namespace estafet

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  estafet::set_log_level(estafet::LogLevel::kOff);
  estafet::allowing_refusal([&] { estafet::fuzz({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
