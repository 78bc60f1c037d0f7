#include "http/message.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace estafet::http {
namespace {

int status_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
    case ErrorKind::kUnsupported:
      return 400;
    case ErrorKind::kNotFound:
      return 404;
    case ErrorKind::kTooLarge:
      return 413;
    case ErrorKind::kOverloaded:
      return 429;
    case ErrorKind::kUnavailable:
      return 503;
    case ErrorKind::kInternal:
      break;
  }
  return 500;
}

// vLLM's types are the reason phrase as a class name: BadRequestError, InternalServerError.
std::string error_type(int status) {
  std::string type(reason_phrase(status));
  std::erase(type, ' ');
  return type.ends_with("Error") ? type : type + "Error";
}

}  // namespace

bool equal_ignoring_case(std::string_view left, std::string_view right) {
  return std::ranges::equal(
      left, right, [](unsigned char one, unsigned char other) { return std::tolower(one) == std::tolower(other); });
}

std::optional<std::string_view> find_header(const Headers& headers, std::string_view name) {
  for (const auto& [key, value] : headers) {
    if (equal_ignoring_case(key, name)) return value;
  }
  return std::nullopt;
}

std::string_view reason_phrase(int status) {
  static constexpr std::pair<int, std::string_view> kPhrases[] = {
      {200, "OK"},
      {204, "No Content"},
      {307, "Temporary Redirect"},
      {400, "Bad Request"},
      {401, "Unauthorized"},
      {403, "Forbidden"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {408, "Request Timeout"},
      {409, "Conflict"},
      {413, "Content Too Large"},
      {415, "Unsupported Media Type"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {501, "Not Implemented"},
      {502, "Bad Gateway"},
      {503, "Service Unavailable"},
  };
  for (const auto& [code, phrase] : kPhrases) {
    if (code == status) return phrase;
  }
  return {};
}

Response error_response(int status, std::string_view message, std::string_view param) {
  Json body;
  Json& error = body["error"];
  error["message"] = message;
  error["type"] = error_type(status);
  error["param"] = param.empty() ? Json() : Json(param);
  error["code"] = status;
  return {.status = status, .body = dump_json(body)};
}

Response error_response(const std::exception& error) {
  const auto* known = dynamic_cast<const Error*>(&error);
  if (known == nullptr) return error_response(500, error.what());
  return error_response(status_for(known->kind()), known->what(), known->field());
}

}  // namespace estafet::http
