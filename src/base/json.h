#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace estafet {

struct JsonLimits {
  int max_depth = 64;
  int max_object_members = 4096;
  size_t max_values = size_t{1} << 22U;
};

// Throws kInvalid with a message that starts with `what`. A leading BOM is skipped.
Json parse_json(std::string_view text, std::string_view what, const JsonLimits& limits = {});
Json parse_msgpack(std::string_view bytes, std::string_view what, const JsonLimits& limits = {});

Json read_json_file(const std::filesystem::path& path, const JsonLimits& limits = {});

inline bool is_empty_text(const Json& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

// Compact text. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value);

}  // namespace estafet
