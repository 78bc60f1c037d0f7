#pragma once

#include <string>
#include <string_view>

#include "http/message.h"

namespace estafet::http {

// Appends one line of a header, with the control characters of both parts made harmless.
void append_header(std::string& output, std::string_view name, std::string_view value);

// Leaves out the headers that frame a message.
void append_headers(std::string& output, const Headers& headers);

// A response's first line and headers, without its framing or the blank line.
std::string response_head(int status, std::string_view content_type, const Headers& headers);

std::string request_line(std::string_view method, std::string_view target);

// "Not Found" for 404.
std::string_view reason_phrase(int status);

}  // namespace estafet::http
