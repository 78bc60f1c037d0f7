#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace estafet {

// Reads the object of a JSON flag as launch scripts write it: numbers and booleans may be strings, and null counts as
// absent. A value of the wrong kind throws an Error that names the key.
class ConfigObject {
 public:
  // `object` must outlive this. `path` names it in messages, as in "--kv-transfer-config".
  ConfigObject(const Json& object, std::string path);

  const Json& json() const { return object_; }
  bool has(const std::string& key) { return find(key) != nullptr; }
  std::optional<std::string> text(const std::string& key);
  // Only a JSON string will do, and no message shows it.
  std::optional<std::string> secret(const std::string& key);
  std::optional<std::string> choice(const std::string& key, std::initializer_list<std::string_view> choices);
  std::optional<bool> boolean(const std::string& key);
  std::optional<double> number(const std::string& key, double minimum, double maximum);
  // Only these two take a suffix, as in "4K": 5m seconds would not be five minutes. Bytes are rounded down.
  std::optional<int> integer(const std::string& key, int minimum, int maximum = kMostItems);
  std::optional<int64_t> bytes(const std::string& key, int64_t minimum);
  // From a list, or from one string with commas.
  std::vector<std::string> texts(const std::string& key);
  // From a list of objects.
  std::vector<ConfigObject> objects(const std::string& key);
  // An empty one if the key is absent.
  ConfigObject object(const std::string& key);

  // Adds "PATH has no effect: REASON" for each of the keys that is present.
  void note_ignored(std::initializer_list<const char*> keys, std::string_view reason,
                    std::vector<std::string>& notices);

  std::string path_of(std::string_view key) const { return path_ + "." + std::string(key); }

  // Both report "PATH is unknown; did you mean KEY?" for a key that nothing has asked for.
  void note_unknown_keys(std::vector<std::string>& notices) const;
  void refuse_unknown_keys() const;

 private:
  static constexpr int kMostItems = 1'000'000'000;

  std::optional<double> number_or_size(const std::string& key, double minimum, double maximum);
  std::vector<std::string> unknown_keys() const;
  const Json* find(const std::string& key);
  [[noreturn]] void reject(const std::string& key, std::string_view expected) const;

  const Json& object_;
  std::string path_;
  std::vector<std::string> asked_;
};

}  // namespace estafet
