#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <unordered_map>

#include "http/message.h"

namespace estafet {

// One request of an OpenAI batch file.
struct BatchLine {
  const char* unit = "line";  // or "request", where the file does not have one a line
  int64_t number = 0;         // from 1, blank lines included
  std::optional<std::string> custom_id;
  http::Request request;
  // Why it cannot be sent, if so.
  std::optional<http::Response> refusal;
};

// Reads one request at a time, so a file may be larger than memory, or a pipe. It has one a line, or else a JSON array
// of them or one after another, laid out in any way.
class BatchReader {
 public:
  // Throws an Error that names the file.
  explicit BatchReader(std::string path);

  // Throws if the file has text, but nothing like a request in it. A pipe is not checked.
  void check_form() const;

  // Empty at the end. Blank lines are skipped.
  std::optional<BatchLine> next();
  // Empty for a pipe, which cannot be read twice.
  std::optional<int64_t> total() const { return total_; }

 private:
  const char* unit() const { return by_lines_ ? "line" : "request"; }
  void start();
  void look_for_request(const std::string& text);
  bool read_text(std::string& text);
  bool read_line(std::string& text);
  bool read_value(std::string& text);
  bool read_letter(char& letter);
  void parse(const std::string& text, BatchLine& line);

  std::string path_;
  std::ifstream file_;
  std::string read_ahead_;  // in reverse
  bool by_lines_ = true;
  bool in_array_ = false;
  int64_t number_ = 0;
  bool has_request_ = false;
  std::string first_fault_;
  std::optional<int64_t> total_;
  std::unordered_map<std::string, int64_t> first_uses_;
};

// The line of the output file, without its line break.
std::string format_batch_result(const BatchLine& line, const http::Response& response);

// "line 3: ..." for a response that is an error.
std::string describe_batch_failure(const BatchLine& line, const http::Response& response);

}  // namespace estafet
