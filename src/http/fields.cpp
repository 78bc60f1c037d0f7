#include "http/fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace estafet::http {
namespace {

std::string describe_value(const Json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return value.is_string() ? quote(value.get_ref<const std::string&>()) : dump_json(value);
}

bool is_whole_number_between(const Json& value, int lowest, int highest) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= lowest && number <= highest && number == std::floor(number);
}

}  // namespace

void refuse(std::string_view path, std::string_view problem) {
  fail_field(std::string(path.substr(0, path.find_first_of(".["))), "{} {}", path, problem);
}

std::string quote(std::string_view text) {
  constexpr size_t kShownBytes = 80;
  return fmt::format("'{}{}'", text.substr(0, kShownBytes), text.size() > kShownBytes ? "..." : "");
}

Field::Field(const Json& body) : value_(&body) {
  if (!body.is_object()) {
    fail(ErrorKind::kInvalid, "the request body must be a JSON object, not {}", describe_value(body));
  }
}

Field::Field(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

std::optional<Field> Field::find(std::string_view name) const {
  const auto member = object().find(name);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return Field(*member, member_path(name));
}

Field Field::require(std::string_view name) const {
  std::optional<Field> member = find(name);
  if (!member) http::refuse(member_path(name), "is required");
  return *std::move(member);
}

bool Field::has_members() const {
  return std::ranges::any_of(object(), [](const Json& member) { return !member.is_null(); });
}

bool Field::flag(std::string_view name, bool fallback) const {
  const std::optional<Field> member = find(name);
  return member ? member->boolean() : fallback;
}

bool Field::boolean() const {
  if (!value_->is_boolean()) expect("true or false");
  return value_->get<bool>();
}

int Field::integer(int lowest, int highest) const {
  if (!is_whole_number_between(*value_, lowest, highest)) {
    expect(fmt::format("an integer from {} to {}", lowest, highest));
  }
  return value_->get<int>();
}

uint64_t Field::bits() const {
  if (value_->is_number_integer()) return value_->get<uint64_t>();
  if (!is_whole_number_between(*value_, -kMaxInt, kMaxInt)) expect("an integer that fits in 64 bits");
  return static_cast<uint64_t>(value_->get<int64_t>());
}

double Field::number(double lowest, double highest) const {
  if (!value_->is_number() || value_->get<double>() < lowest || value_->get<double>() > highest) {
    expect(fmt::format("a number from {:g} to {:g}", lowest, highest));
  }
  return value_->get<double>();
}

const std::string& Field::text(size_t max_bytes) const {
  if (!value_->is_string()) expect("a string");
  const auto& content = value_->get_ref<const std::string&>();
  if (content.size() > max_bytes) refuse(fmt::format("has {} bytes; the limit is {}", content.size(), max_bytes));
  return content;
}

const std::string& Field::nonempty_text(size_t max_bytes) const {
  const std::string& content = text(max_bytes);
  if (content.empty()) refuse("must not be empty");
  return content;
}

const Json& Field::object() const {
  if (!value_->is_object()) expect("an object");
  return *value_;
}

const Json& Field::list(size_t max_size) const {
  if (!value_->is_array()) expect("a list");
  if (value_->size() > max_size) refuse(fmt::format("has {} items; the limit is {}", value_->size(), max_size));
  return *value_;
}

std::vector<Field> Field::items(size_t max_size) const {
  std::vector<Field> fields;
  fields.reserve(list(max_size).size());
  for (size_t index = 0; index < value_->size(); ++index) fields.push_back(item(index));
  return fields;
}

std::vector<TokenId> Field::tokens(int vocabulary_size, size_t max_size) const {
  std::vector<TokenId> ids;
  ids.reserve(list(max_size).size());
  for (const Json& id : *value_) {
    if (!is_whole_number_between(id, 0, vocabulary_size - 1)) {
      item(ids.size()).expect(fmt::format("a token id in the vocabulary (0 to {})", vocabulary_size - 1));
    }
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

void Field::expect(std::string_view wanted) const {
  refuse(fmt::format("must be {}, not {}", wanted, describe_value(*value_)));
}

Field Field::item(size_t index) const { return {(*value_)[index], fmt::format("{}[{}]", path_, index)}; }

std::string Field::member_path(std::string_view name) const {
  return path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name);
}

}  // namespace estafet::http
