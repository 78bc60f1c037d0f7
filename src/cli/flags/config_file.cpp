#include "cli/flags/config_file.h"

#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "cli/flags/text_parsing.h"

namespace estafet {
namespace {

constexpr size_t kMaxConfigBytes = size_t{1} << 20U;

// Aliases let a short file describe a cyclic or enormous value, so conversion has a budget.
class YamlConverter {
 public:
  std::string to_text(const YAML::Node& node) {
    if (!node.IsScalar()) return dump_json(to_json(node, 0));
    spend(node, 0);
    return node.Scalar();
  }

 private:
  static constexpr int kMaxDepth = 32;
  static constexpr size_t kBytesPerNode = 64;

  void spend(const YAML::Node& node, int depth) {
    spent_ += kBytesPerNode + node.Scalar().size();
    if (depth > kMaxDepth || spent_ > 2 * kMaxConfigBytes) {
      throw YAML::Exception(node.Mark(), "the value is too large or too deeply nested");
    }
  }

  Json to_json(const YAML::Node& node, int depth) {
    spend(node, depth);
    if (node.IsScalar()) return scalar_to_json(node);
    Json value;
    if (node.IsSequence()) {
      value = Json::array();
      for (const YAML::Node& item : node) value.push_back(to_json(item, depth + 1));
    } else if (node.IsMap()) {
      value = Json::object();
      for (const auto& member : node) {
        spend(member.first, depth);
        value[member.first.Scalar()] = to_json(member.second, depth + 1);
      }
    }
    return value;
  }

  static Json scalar_to_json(const YAML::Node& node) {
    const std::string& text = node.Scalar();
    const bool plain = node.Tag() == "?";
    if (!plain) return text;
    if (const auto integer = parse_integer(text)) return *integer;
    if (const auto number = parse_number(text)) return *number;
    if (const auto boolean = parse_boolean(text)) return *boolean;
    return text;
  }

  size_t spent_ = 0;
};

// The YAML library reads one document and drops the rest without a word.
void refuse_second_document(const std::string& text, const YAML::Node& root) {
  const size_t marker = text.find("\n---", root.Mark().pos);
  if (marker != std::string::npos && !YAML::Load(text.substr(marker)).IsNull()) {
    throw YAML::Exception(root.Mark(), "a second document follows this one; remove the --- between them");
  }
}

std::vector<ConfigEntry> entries_of(const std::string& text) {
  const YAML::Node root = YAML::Load(text);
  if (root.IsNull()) return {};
  if (!root.IsMap()) throw YAML::Exception(root.Mark(), "expected lines of the form `flag: value`");
  refuse_second_document(text, root);
  YamlConverter converter;
  std::vector<ConfigEntry> entries;
  for (const auto& member : root) {
    ConfigEntry entry{.key = converter.to_text(member.first), .line = member.first.Mark().line + 1};
    if (member.second.IsSequence()) {
      for (const YAML::Node& item : member.second) entry.values.push_back(converter.to_text(item));
    } else if (!member.second.IsNull()) {
      entry.values.push_back(converter.to_text(member.second));
    }
    if (!entry.values.empty()) entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace

std::vector<ConfigEntry> read_flag_file(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  if (text.size() > kMaxConfigBytes) fail(ErrorKind::kTooLarge, "{} is larger than 1 MiB", path.string());
  try {
    return entries_of(text);
  } catch (const YAML::ParserException& error) {
    fail(ErrorKind::kInvalid, "{}, line {}: not valid YAML ({}); write `flag: value`, and indent with plain spaces",
         path.string(), error.mark.line + 1, error.msg);
  } catch (const YAML::Exception& error) {
    fail(ErrorKind::kInvalid, "{}, line {}: {}", path.string(), error.mark.line + 1, error.msg);
  }
}

}  // namespace estafet
