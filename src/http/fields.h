#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"

namespace estafet::http {

inline constexpr int kMaxInt = std::numeric_limits<int>::max();
inline constexpr size_t kAnySize = std::numeric_limits<size_t>::max();

// Throws kInvalid with the message "PATH PROBLEM". The error's field is the top-level one that the path starts with.
[[noreturn]] void refuse(std::string_view path, std::string_view problem);

// A value of a request and the path that leads to it, such as "messages[2].role". Every accessor refuses a wrong
// type, range or size by that path. The JSON must outlive it.
class Field {
 public:
  // The whole body, which must be an object.
  explicit Field(const Json& body);

  // A member of an object. Null counts as absent.
  std::optional<Field> find(std::string_view name) const;
  Field require(std::string_view name) const;
  // Whether an object has any member but nulls.
  bool has_members() const;
  bool flag(std::string_view name, bool fallback = false) const;

  bool boolean() const;
  // A whole number, also if it is written as 5.0.
  int integer(int lowest, int highest = kMaxInt) const;
  // Any signed or unsigned 64-bit integer.
  uint64_t bits() const;
  double number(double lowest, double highest) const;
  const std::string& text(size_t max_bytes = kAnySize) const;
  const std::string& nonempty_text(size_t max_bytes = kAnySize) const;
  const Json& object() const;
  const Json& list(size_t max_size = kAnySize) const;
  std::vector<Field> items(size_t max_size) const;
  std::vector<TokenId> tokens(int vocabulary_size, size_t max_size = kAnySize) const;

  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }

  [[noreturn]] void refuse(std::string_view problem) const { http::refuse(path_, problem); }
  // "PATH must be WANTED, not VALUE".
  [[noreturn]] void expect(std::string_view wanted) const;

 private:
  Field(const Json& value, std::string path);

  Field item(size_t index) const;
  std::string member_path(std::string_view name) const;

  const Json* value_;
  std::string path_;
};

// A user's text, quoted and cut short, for a message.
std::string quote(std::string_view text);

}  // namespace estafet::http
