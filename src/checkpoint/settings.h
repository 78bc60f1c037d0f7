#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json_fwd.h"

namespace estafet {

// Typed access to one object of a configuration file. A null value counts as absent.
// A value of the wrong type throws an Error that names the file and the key.
class Settings {
 public:
  Settings(Json object, std::string origin);

  const Json& json() const { return *object_; }
  const std::string& origin() const { return origin_; }
  // With the values of `defaults`, a JSON object, for the keys that are absent.
  Settings with_defaults(std::string_view defaults) const;
  // Each pair is a key and its other name, whose value the key takes if that name is present.
  Settings with_aliases(std::initializer_list<std::pair<const char*, const char*>> aliases) const;

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool is_null(std::string_view key) const;
  const Json* find(std::string_view key) const;
  std::vector<std::string> keys() const;

  std::optional<bool> flag(std::string_view key) const;
  std::optional<int> integer(std::string_view key) const;
  std::optional<int> count(std::string_view key) const;      // at least 1
  std::optional<double> number(std::string_view key) const;  // may be infinite, unlike the others
  std::optional<double> positive(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  std::optional<Settings> object(std::string_view key) const;
  Settings object_or_empty(std::string_view key) const;

  // Empty if absent. A lone value is a list of one.
  std::vector<int> integers(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<double> positives(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  int required_count(std::string_view key, int limit = std::numeric_limits<int>::max()) const;
  double required_positive(std::string_view key) const;
  // Within the range of float32. Without a `usual` value it is required.
  float positive_float(std::string_view key, std::optional<double> usual = {}) const;

  // These refuse what is not implemented, and pass a key that is absent.
  void require_flag(std::string_view key, bool supported) const;
  void require_number(std::string_view key, double supported) const;
  void require_text(std::string_view key, std::initializer_list<std::string_view> supported) const;
  void require_absent(std::string_view key) const;
  void require_known_keys(std::span<const std::string_view> known) const;

  // Throws "FILE: KEY is VALUE, but REASON".
  [[noreturn]] void reject(std::string_view key, std::string_view reason, ErrorKind kind = ErrorKind::kInvalid) const;

 private:
  template <typename Read>
  auto one(std::string_view key, Read read, std::string_view expected) const;
  template <typename Read>
  auto list(std::string_view key, Read read, std::string_view expected) const;

  std::shared_ptr<const Json> object_;
  std::string origin_;
  std::string prefix_;  // the keys that lead to this object
};

// Python writes Infinity and NaN bare, which is not JSON. This respells them as transformers does, in the form that
// Settings reads.
std::string wrap_python_floats(std::string_view text);

}  // namespace estafet
