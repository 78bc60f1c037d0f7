#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "http/message.h"

// HTTP/1 as bytes: reading whole messages, and writing their heads.
namespace estafet::http {

struct ParsedMessage {
  bool has_head = false;
  bool complete = false;
  std::string method;  // these two for a request
  std::string target;
  int status = 0;  // for a response
  bool is_http_1_0 = false;
  bool keep_alive = false;
  std::optional<uint64_t> content_length;
  Headers headers;
  // Without chunk framing. The caller limits its size, and may take from it at any time.
  std::string body;
};

// Reads HTTP/1 messages, one after another, from bytes that are cut anywhere.
class MessageParser {
 public:
  enum class Kind : uint8_t { kRequest, kResponse };

  MessageParser(Kind kind, size_t max_header_bytes);
  ~MessageParser();

  void append(std::string_view bytes) { input_ += bytes; }
  // Reads as far as the end of the current message. Throws kInvalid, or kTooLarge for a header.
  void parse();
  // The connection has ended, which completes a response that gave no length.
  void end_input();
  void start_next_message();

  ParsedMessage& message() { return message_; }
  // False while nothing but blank lines has been parsed.
  bool has_begun() const { return beast_ != nullptr; }
  size_t unparsed_bytes() const { return input_.size(); }

  // Hides Boost.Beast, which is slow to compile.
  class Beast;

 private:
  Kind kind_;
  size_t max_header_bytes_;
  std::string input_;
  ParsedMessage message_;
  std::unique_ptr<Beast> beast_;
};

// Appends one line of a header, with the control characters of both parts made harmless.
void append_header(std::string& output, std::string_view name, std::string_view value);

// Leaves out the headers that frame a message.
void append_headers(std::string& output, const Headers& headers);

// A response's first line and headers, without its framing or the blank line.
std::string response_head(int status, std::string_view content_type, const Headers& headers);

std::string request_line(std::string_view method, std::string_view target);

}  // namespace estafet::http
