#include "http/wire.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/beast/http/basic_parser.hpp>
#include <cctype>
#include <utility>

#include "base/error.h"

namespace estafet::http {

class MessageParser::Beast {
 public:
  virtual ~Beast() = default;
  // Returns the number of bytes used.
  virtual size_t read(std::string_view bytes, boost::beast::error_code& error) = 0;
  virtual void read_end() = 0;
};

namespace {

template <bool kIsRequest>
class BeastParser final : public MessageParser::Beast, boost::beast::http::basic_parser<kIsRequest> {
 public:
  using Code = boost::beast::error_code;
  using Text = boost::beast::string_view;
  using Field = boost::beast::http::field;

  BeastParser(ParsedMessage& message, size_t max_header_bytes) : message_(message) {
    this->header_limit(max_header_bytes);
    this->body_limit(boost::none);
  }

  size_t read(std::string_view bytes, Code& error) override {
    const size_t used = this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
    if (!error && !message_.has_head && this->is_header_done()) end_head();
    message_.complete = !error && this->is_done();
    return used;
  }

  void read_end() override {
    if (!message_.has_head || message_.complete) return;
    Code error;
    this->put_eof(error);
    message_.complete = !error;
  }

 private:
  void end_head() {
    // Otherwise the body would be read as the next request.
    if (kIsRequest && !this->chunked() && find_header(message_.headers, "Transfer-Encoding")) {
      fail(ErrorKind::kInvalid, "the only supported Transfer-Encoding is chunked");
    }
    message_.has_head = true;
    message_.keep_alive = this->keep_alive();
    if (const auto length = this->content_length()) message_.content_length = *length;
  }

  void on_request_impl(boost::beast::http::verb /*verb*/, Text method, Text target, int version,
                       Code& /*error*/) override {
    message_.method = method;
    message_.target = target;
    message_.is_http_1_0 = version == 10;
  }

  void on_response_impl(int status, Text /*reason*/, int /*version*/, Code& /*error*/) override {
    message_.status = status;
  }

  void on_field_impl(Field /*field*/, Text name, Text value, Code& /*error*/) override {
    message_.headers.emplace_back(name, value);
  }

  size_t on_body_impl(Text bytes, Code& /*error*/) override {
    message_.body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*remaining*/, Text bytes, Code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_trailer_field_impl(Field /*field*/, Text /*name*/, Text /*value*/, Code& /*error*/) override {}
  void on_header_impl(Code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, Code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, Code& /*error*/) override {}
  void on_finish_impl(Code& /*error*/) override {}

  ParsedMessage& message_;
};

bool is_control(unsigned char byte) { return byte < 0x20 || byte == 0x7f; }

bool is_framing_header(std::string_view name) {
  return std::ranges::any_of(std::array{"Content-Length", "Transfer-Encoding", "Connection"},
                             [&](std::string_view framing) { return equal_ignoring_case(name, framing); });
}

}  // namespace

MessageParser::MessageParser(Kind kind, size_t max_header_bytes) : kind_(kind), max_header_bytes_(max_header_bytes) {}

MessageParser::~MessageParser() = default;

void MessageParser::start_next_message() {
  beast_.reset();
  message_ = {};
}

void MessageParser::parse() {
  if (!beast_) {
    // Some clients end a body with a line break that its length does not count.
    input_.erase(0, input_.find_first_not_of("\r\n"));
    if (input_.empty()) return;
    if (kind_ == Kind::kRequest) {
      beast_ = std::make_unique<BeastParser<true>>(message_, max_header_bytes_);
    } else {
      beast_ = std::make_unique<BeastParser<false>>(message_, max_header_bytes_);
    }
  }
  using BeastError = boost::beast::http::error;
  boost::beast::error_code error;
  size_t used = 0;
  while (!error && !message_.complete && used < input_.size()) {
    used += beast_->read(std::string_view(input_).substr(used), error);
  }
  input_.erase(0, used);
  // The second test bounds a chunk's header and the trailer.
  if (error == BeastError::header_limit || (error == BeastError::need_more && input_.size() > max_header_bytes_)) {
    fail(ErrorKind::kTooLarge, "the HTTP header is larger than the limit of {} bytes", max_header_bytes_);
  }
  if (error && error != BeastError::need_more) fail(ErrorKind::kInvalid, "not valid HTTP/1.1: {}", error.message());
}

void MessageParser::end_input() {
  if (beast_) beast_->read_end();
}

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

}  // namespace estafet::http
