#pragma once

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

  // "PATH is unknown; did you mean KEY?" for each key that nothing has asked for.
  std::vector<std::string> unknown_keys() const;

 private:
  const Json* find(const std::string& key);
  [[noreturn]] void reject(const std::string& key, std::string_view expected) const;

  const Json& object_;
  std::string path_;
  std::vector<std::string> asked_;
};

}  // namespace estafet
