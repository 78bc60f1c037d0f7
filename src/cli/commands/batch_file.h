#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <unordered_map>

#include "http/message.h"

namespace estafet {

// One line of an OpenAI batch file.
struct BatchLine {
  int64_t number = 0;  // from 1, blank lines included
  std::optional<std::string> custom_id;
  http::Request request;
  // Why it cannot be sent, if so.
  std::optional<http::Response> refusal;
};

// Reads one line at a time, so a file may be larger than memory, or a pipe.
class BatchReader {
 public:
  // Throws an Error that names the file.
  explicit BatchReader(std::string path);

  // Empty at the end. Blank lines are skipped.
  std::optional<BatchLine> next();
  // Empty for a pipe, which cannot be read twice.
  std::optional<int64_t> total() const { return total_; }

 private:
  bool read_line(std::string& text);
  void parse(const std::string& text, BatchLine& line);

  std::string path_;
  std::ifstream file_;
  int64_t line_number_ = 0;
  std::optional<int64_t> total_;
  std::unordered_map<std::string, int64_t> first_uses_;
};

// The line of the output file, without its line break.
std::string format_batch_result(const BatchLine& line, const http::Response& response);

// "line 3: ..." for a response that is an error.
std::string describe_batch_failure(const BatchLine& line, const http::Response& response);

}  // namespace estafet
