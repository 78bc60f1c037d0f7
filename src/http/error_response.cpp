#include "http/error_response.h"

#include <string>

#include "base/error.h"
#include "base/json.h"
#include "http/wire.h"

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
