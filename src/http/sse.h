#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace estafet::http {

// The data of the event that ends a stream of OpenAI's.
inline constexpr std::string_view kDoneEvent = "[DONE]";

// One server-sent event whose data is `data`.
std::string format_event(std::string_view data);

// Reads server-sent events from bytes that are cut anywhere. Comments and fields other than `data` are skipped.
class SseParser {
 public:
  explicit SseParser(size_t max_event_bytes = size_t{256} << 20U) : max_event_bytes_(max_event_bytes) {}

  // The data of each event that these bytes complete. Throws kTooLarge.
  std::vector<std::string> feed(std::string_view bytes);

 private:
  void end_line(std::vector<std::string>& events);

  size_t max_event_bytes_;
  std::string line_;
  std::string data_;
  bool after_carriage_return_ = false;
};

}  // namespace estafet::http
