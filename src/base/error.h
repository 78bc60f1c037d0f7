#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace estafet {

enum class ErrorKind : uint8_t {
  kInvalid,      // the input is wrong
  kUnsupported,  // the input is valid, but asks for something that Estafet does not implement
  kNotFound,
  kTooLarge,     // the input is past a stated limit
  kOverloaded,   // the same input may succeed later
  kUnavailable,  // the system, a peer or the network failed
  kInternal,
};

// A failure that the user can act on: the message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, std::string field = {})
      : std::runtime_error(message), kind_(kind), field_(std::move(field)) {}

  ErrorKind kind() const { return kind_; }
  // The request field at fault, or empty.
  const std::string& field() const { return field_; }

 private:
  ErrorKind kind_;
  std::string field_;
};

[[noreturn]] void throw_error(ErrorKind kind, std::string field, fmt::string_view format, fmt::format_args args);
[[noreturn]] void abort_on_broken_invariant(const char* condition, const char* file, int line);

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, {}, format.get(), fmt::make_format_args(args...));
}

// Throws kInvalid for one field of a request.
template <typename... Args>
[[noreturn]] void fail_field(std::string field, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::kInvalid, std::move(field), format.get(), fmt::make_format_args(args...));
}

// The text of errno.
std::string system_error_text();

}  // namespace estafet

// For invariants, never for input: it aborts, in every build type.
#define ESTAFET_CHECK(condition) \
  ((condition) ? void() : ::estafet::abort_on_broken_invariant(#condition, __FILE__, __LINE__))
