#include "base/json.h"

#include <map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace estafet {
namespace {

// Walks a document without building it, so input past a limit costs no memory.
class LimitChecker final : public Json::json_sax_t {
 public:
  LimitChecker(std::string_view what, const JsonLimits& limits) : what_(what), limits_(limits) {}

  bool null() override { return count_value(); }
  bool boolean(bool /*value*/) override { return count_value(); }
  bool number_integer(number_integer_t /*value*/) override { return count_value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count_value(); }
  bool string(string_t& /*value*/) override { return count_value(); }
  bool binary(binary_t& /*value*/) override { return count_value(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    constexpr size_t kMaxNameBytes = 80;
    if (members_.size() == 1) field_ = name.substr(0, kMaxNameBytes);
    if (++members_.back() > limits_.max_object_members) {
      refuse(fmt::format("has an object with more than {} members", limits_.max_object_members));
    }
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    constexpr size_t kMaxReasonBytes = 200;
    const std::string_view reason = error.what();
    refuse(fmt::format("is not valid JSON: {}", reason.substr(reason.find("] ") + 2, kMaxReasonBytes)));
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    if (field_.empty() || members_.empty()) fail(ErrorKind::kInvalid, "{} {}", what_, problem);
    fail_field(field_, "{} {} (at '{}')", what_, problem, field_);
  }

  bool count_value() {
    if (++values_ > limits_.max_values) {
      refuse(fmt::format("has more than {} values", limits_.max_values));
    }
    return true;
  }

  bool open() {
    if (std::ssize(members_) == limits_.max_depth) {
      refuse(fmt::format("is nested deeper than {} levels", limits_.max_depth));
    }
    members_.push_back(0);
    return count_value();
  }

  bool close() {
    members_.pop_back();
    return true;
  }

  std::string_view what_;
  JsonLimits limits_;
  std::vector<int> members_;
  size_t values_ = 0;
  std::string field_;  // the latest member of the outermost object
};

// The library's own builder searches an object for each new member, and copies its members whenever it grows.
class DocumentBuilder final : public Json::json_sax_t {
 public:
  Json take() { return std::move(levels_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& value) override { return add(std::move(value)); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_array() override { return close(std::move(levels_.back().values)); }

  bool key(string_t& name) override {
    levels_.back().names.push_back(name);
    return true;
  }

  // A name that comes twice keeps its first place and its last value, as in Python.
  bool end_object() override {
    auto& [names, values] = levels_.back();
    Json::object_t members;
    members.reserve(names.size());
    std::map<std::string_view, Json*> places;
    for (size_t i = 0; i < names.size(); ++i) {
      Json*& place = places[names[i]];
      if (place == nullptr) place = &members.emplace_back(names[i], nullptr).second;
      *place = std::move(values[i]);
    }
    return close(std::move(members));
  }

  // LimitChecker has reported any.
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  struct Level {
    std::vector<std::string> names;
    Json::array_t values;
  };

  bool add(Json value) {
    levels_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    levels_.emplace_back();
    return true;
  }

  bool close(Json value) {
    levels_.pop_back();
    return add(std::move(value));
  }

  std::vector<Level> levels_ = std::vector<Level>(1);  // the first holds the document
};

Json parse_document(std::string_view input, Json::input_format_t format, std::string_view what,
                    const JsonLimits& limits) {
  LimitChecker checker(what, limits);
  Json::sax_parse(input, &checker, format);
  DocumentBuilder builder;
  const bool built = Json::sax_parse(input, &builder, format);
  ESTAFET_CHECK(built);
  return builder.take();
}

}  // namespace

Json parse_json(std::string_view text, std::string_view what, const JsonLimits& limits) {
  return parse_document(text, Json::input_format_t::json, what, limits);
}

Json parse_msgpack(std::string_view bytes, std::string_view what, const JsonLimits& limits) {
  return parse_document(bytes, Json::input_format_t::msgpack, what, limits);
}

Json read_json_file(const std::filesystem::path& path, const JsonLimits& limits) {
  return parse_json(read_text_file(path), path.string(), limits);
}

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace estafet
