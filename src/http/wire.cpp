#include "http/wire.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

namespace estafet::http {
namespace {

bool is_control(unsigned char byte) { return byte < 0x20 || byte == 0x7f; }

bool is_framing_header(std::string_view name) {
  return std::ranges::any_of(std::array{"Content-Length", "Transfer-Encoding", "Connection"},
                             [&](std::string_view framing) { return equal_ignoring_case(name, framing); });
}

}  // namespace

void append_header(std::string& output, std::string_view name, std::string_view value) {
  for (const unsigned char byte : name) {
    output += std::isalnum(byte) != 0 || byte == '_' ? static_cast<char>(byte) : '-';
  }
  output += ": ";
  for (const char byte : value) output += is_control(byte) ? ' ' : byte;
  output += "\r\n";
}

void append_headers(std::string& output, const Headers& headers) {
  for (const auto& [name, value] : headers) {
    if (!name.empty() && !is_framing_header(name)) append_header(output, name, value);
  }
}

std::string response_head(int status, std::string_view content_type, const Headers& headers) {
  std::string head = fmt::format("HTTP/1.1 {} {}\r\n", status, reason_phrase(status));
  if (!content_type.empty()) append_header(head, "Content-Type", content_type);
  append_headers(head, headers);
  return head;
}

std::string request_line(std::string_view method, std::string_view target) {
  std::string line = fmt::format("{} ", method);
  for (const unsigned char byte : target) {
    if (is_control(byte) || byte == ' ') {
      line += fmt::format("%{:02X}", byte);
    } else {
      line += static_cast<char>(byte);
    }
  }
  return line + " HTTP/1.1\r\n";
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

}  // namespace estafet::http
