#include "cli/commands/batch_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "http/api_routes.h"
#include "http/message.h"
#include "http/server.h"

namespace estafet {
namespace {

constexpr size_t kMaxBatchLineBytes = http::ServerLimits{}.max_body_bytes;
constexpr std::string_view kBatchSpaces = " \t\r\n";
constexpr auto kBatchRoutes = [] {
  std::array<std::string_view, 3 + http::kPoolingPaths.size()> routes{"/v1/chat/completions", "/v1/completions",
                                                                      "/v1/responses"};
  std::ranges::copy(http::kPoolingPaths, routes.begin() + 3);
  return routes;
}();

Json parse_batch_entry(const std::string& text) {
  if (text.size() > kMaxBatchLineBytes) fail(ErrorKind::kTooLarge, "it is longer than {} bytes", kMaxBatchLineBytes);
  Json entry = parse_json(text, "the request");
  if (!entry.is_object()) fail(ErrorKind::kInvalid, "the request must be a JSON object");
  return entry;
}

std::string required_text(const Json& entry, const char* name) {
  const auto value = entry.find(name);
  if (value == entry.end() || !value->is_string()) fail_field(name, "{} must be a string", name);
  return value->get<std::string>();
}

http::Request read_batch_request(const Json& entry) {
  http::Request request{.method = required_text(entry, "method"), .path = required_text(entry, "url")};
  if (request.method != "POST") fail_field("method", "method must be POST");
  if (std::ranges::count(kBatchRoutes, request.path) == 0) {
    fail_field("url", "url must be one of {}", fmt::join(kBatchRoutes, ", "));
  }
  const auto body = entry.find("body");
  if (body == entry.end() || !body->is_object()) fail_field("body", "body must be an object");
  if (body->value("stream", Json()) == true) fail_field("stream", "a request in a batch cannot be streamed");
  request.body = dump_json(*body);
  return request;
}

Json read_batch_reply(const http::Response& response) {
  return parse_json(response.body, "the reply", {.max_object_members = 1 << 24, .max_values = SIZE_MAX});
}

}  // namespace

BatchReader::BatchReader(std::string path) : path_(std::move(path)), file_(path_, std::ios::binary) {
  if (!file_) fail(ErrorKind::kNotFound, "--input-file: cannot read {}: {}", path_, system_error_text());
  std::error_code unknown;
  if (std::filesystem::is_directory(path_, unknown)) fail(ErrorKind::kInvalid, "--input-file: {} is a folder", path_);
  start();
  if (!std::filesystem::is_regular_file(path_, unknown)) return;
  total_ = 0;
  for (std::string text; read_text(text); ++*total_) {
    if (!has_request_) look_for_request(text);
  }
  file_.clear();
  file_.seekg(0);
  start();
}

void BatchReader::check_form() const {
  if (has_request_ || total_.value_or(0) == 0) return;
  fail(ErrorKind::kInvalid,
       "--input-file: {} is not an OpenAI batch file ({}). Write one request a line, or only a JSON array of them, as "
       "{}",
       path_, first_fault_,
       R"({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {"messages": [...]}})");
}

void BatchReader::look_for_request(const std::string& text) {
  try {
    required_text(parse_batch_entry(text), "custom_id");
    has_request_ = true;
  } catch (const Error& error) {
    if (first_fault_.empty()) first_fault_ = fmt::format("{} {}: {}", unit(), number_, error.what());
  }
}

// The first letters tell the form. They are kept to be read again, since a pipe cannot go back.
void BatchReader::start() {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr size_t kMostBytes = 4096;
  std::string head;
  for (char letter = 0; head.size() < kMostBytes && read_letter(letter);) {
    head += letter;
    if (head == kByteOrderMark) head.clear();
    if (letter == '\n' && head.find_first_not_of(kBatchSpaces) != std::string::npos) break;
  }
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) {
    fail(ErrorKind::kInvalid, "--input-file: {} is UTF-16 or UTF-32; save it as UTF-8", path_);
  }
  read_ahead_.assign(head.rbegin(), head.rend());
  std::erase_if(head, [](char letter) { return kBatchSpaces.find(letter) != std::string_view::npos; });
  by_lines_ = head != "{" && !head.starts_with('[');
  number_ = 0;
}

bool BatchReader::read_letter(char& letter) {
  if (!read_ahead_.empty()) {
    letter = read_ahead_.back();
    read_ahead_.pop_back();
    return true;
  }
  if (file_.get(letter)) return true;
  if (file_.bad()) fail(ErrorKind::kUnavailable, "--input-file: cannot read {}: {}", path_, system_error_text());
  return false;
}

// Keeps one byte more than the limit of a request that is past it.
bool BatchReader::read_text(std::string& text) { return by_lines_ ? read_line(text) : read_value(text); }

bool BatchReader::read_line(std::string& text) {
  for (bool more = true; more;) {
    text.clear();
    ++number_;
    char letter = 0;
    for (more = read_letter(letter); more && letter != '\n'; more = read_letter(letter)) {
      if (text.size() <= kMaxBatchLineBytes) text += letter;
    }
    if (text.find_first_not_of(kBatchSpaces) != std::string::npos) return true;
  }
  return false;
}

// Only finds where a value ends. The JSON library would have to hold the whole array.
bool BatchReader::read_value(std::string& text) {
  text.clear();
  ++number_;
  int64_t depth = 0;
  bool quoted = false;
  bool escaped = false;
  for (char letter = 0; read_letter(letter);) {
    const bool between_values = depth == 0 && !quoted;
    if (between_values && letter == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
      letter = ',';
    }
    if (between_values && (letter == ',' || kBatchSpaces.find(letter) != std::string_view::npos)) {
      if (text.empty()) continue;
      return true;
    }
    if (text.size() <= kMaxBatchLineBytes) text += letter;
    if (quoted) {
      quoted = escaped || letter != '"';
      escaped = !escaped && letter == '\\';
    } else if (letter == '"') {
      quoted = true;
    } else if (letter == '{' || letter == '[') {
      ++depth;
    } else if ((letter == '}' || letter == ']') && --depth <= 0) {
      return true;
    }
  }
  if (in_array_ || depth > 0 || quoted) {
    fail(ErrorKind::kInvalid, "--input-file: {} is cut off, or a bracket or a quote is not closed, at request {}",
         path_, number_);
  }
  return !text.empty();
}

std::optional<BatchLine> BatchReader::next() {
  std::string text;
  if (!read_text(text)) return std::nullopt;
  BatchLine line{.unit = unit(), .number = number_};
  try {
    parse(text, line);
  } catch (const Error& error) {
    line.refusal = http::error_response(error);
  }
  return line;
}

void BatchReader::parse(const std::string& text, BatchLine& line) {
  const Json entry = parse_batch_entry(text);
  line.custom_id = required_text(entry, "custom_id");
  if (const auto [first, is_new] = first_uses_.emplace(*line.custom_id, line.number); !is_new) {
    fail_field("custom_id", "custom_id is the same as on {} {}", line.unit, first->second);
  }
  line.request = read_batch_request(entry);
}

std::string format_batch_result(const BatchLine& line, const http::Response& response) {
  Json result{{"id", "batch_req_" + random_hex(32)},
              {"custom_id", line.custom_id ? Json(*line.custom_id) : Json()},
              {"response", {{"status_code", response.status}, {"request_id", random_hex(32)}}},
              {"error", nullptr}};
  const Json& body = result["response"]["body"] = read_batch_reply(response);
  if (response.status != 200) {
    Json error = body.at("error");
    error["message"] = describe_batch_failure(line, response);
    error["line"] = line.number;
    result["error"] = std::move(error);
  }
  return dump_json(result);
}

std::string describe_batch_failure(const BatchLine& line, const http::Response& response) {
  return fmt::format("{} {}: {}", line.unit, line.number, read_batch_reply(response).at("error").value("message", ""));
}

}  // namespace estafet
