#include "cli/commands/batch_file.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "http/error_response.h"
#include "http/server.h"

namespace estafet {
namespace {

constexpr size_t kMaxBatchLineBytes = http::ServerLimits{}.max_body_bytes;
constexpr std::array<std::string_view, 3> kBatchRoutes{"/v1/chat/completions", "/v1/completions", "/v1/responses"};

std::string required_text(const Json& entry, const char* name) {
  const auto value = entry.find(name);
  if (value == entry.end() || !value->is_string()) fail_field(name, "{} must be a string", name);
  return value->get<std::string>();
}

http::Request read_batch_request(const Json& entry) {
  http::Request request{.method = required_text(entry, "method"), .path = required_text(entry, "url")};
  if (request.method != "POST") fail_field("method", "method must be POST");
  if (std::ranges::count(kBatchRoutes, request.path) == 0) {
    fail_field("url", "url must be {}, {} or {}", kBatchRoutes[0], kBatchRoutes[1], kBatchRoutes[2]);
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
  if (!std::filesystem::is_regular_file(path_, unknown)) return;
  total_ = 0;
  for (std::string text; read_line(text);) ++*total_;
  file_.clear();
  file_.seekg(0);
  line_number_ = 0;
}

// Keeps one byte more than the limit of a line that is past it.
bool BatchReader::read_line(std::string& text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  for (char letter = 0; file_;) {
    text.clear();
    ++line_number_;
    while (file_.get(letter) && letter != '\n') {
      if (text.size() <= kMaxBatchLineBytes) text += letter;
    }
    if (file_.bad()) fail(ErrorKind::kUnavailable, "--input-file: cannot read {}: {}", path_, system_error_text());
    if (line_number_ == 1 && (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))) {
      fail(ErrorKind::kInvalid, "--input-file: {} is UTF-16 or UTF-32; save it as UTF-8", path_);
    }
    if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    if (text.find_first_not_of(" \t\r") != std::string::npos) return true;
  }
  return false;
}

std::optional<BatchLine> BatchReader::next() {
  std::string text;
  if (!read_line(text)) return std::nullopt;
  BatchLine line{.number = line_number_};
  try {
    parse(text, line);
  } catch (const Error& error) {
    line.refusal = http::error_response(error);
  }
  return line;
}

void BatchReader::parse(const std::string& text, BatchLine& line) {
  if (text.size() > kMaxBatchLineBytes) fail(ErrorKind::kTooLarge, "it is longer than {} bytes", kMaxBatchLineBytes);
  const Json entry = parse_json(text, "the request");
  if (!entry.is_object()) fail(ErrorKind::kInvalid, "the request must be a JSON object");
  line.custom_id = required_text(entry, "custom_id");
  if (const auto [first, is_new] = first_uses_.emplace(*line.custom_id, line.number); !is_new) {
    fail_field("custom_id", "custom_id is the same as on line {}", first->second);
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
  return fmt::format("line {}: {}", line.number, read_batch_reply(response).at("error").value("message", ""));
}

}  // namespace estafet
