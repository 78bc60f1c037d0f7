#include "http/sse.h"

#include <utility>

#include "base/error.h"

namespace estafet::http {

std::string format_event(std::string_view data) {
  std::string event = "data: ";
  for (size_t i = 0; i < data.size(); ++i) {
    if (data[i] != '\r' && data[i] != '\n') {
      event += data[i];
    } else if (!data.substr(i).starts_with("\r\n")) {
      event += "\ndata: ";
    }
  }
  event += "\n\n";
  return event;
}

std::vector<std::string> SseParser::feed(std::string_view bytes) {
  std::vector<std::string> events;
  while (!bytes.empty()) {
    if (std::exchange(after_carriage_return_, false) && bytes.front() == '\n') bytes.remove_prefix(1);
    const size_t end = bytes.find_first_of("\r\n");
    line_ += bytes.substr(0, end);
    if (line_.size() + data_.size() > max_event_bytes_) {
      fail(ErrorKind::kTooLarge, "a server-sent event is larger than the limit of {} bytes", max_event_bytes_);
    }
    if (end == std::string_view::npos) break;
    after_carriage_return_ = bytes[end] == '\r';
    bytes.remove_prefix(end + 1);
    end_line(events);
  }
  return events;
}

void SseParser::end_line(std::vector<std::string>& events) {
  std::string_view line = line_;
  if (line.empty() && !data_.empty()) {
    data_.pop_back();
    events.push_back(std::exchange(data_, {}));
  } else if (line == "data" || line.starts_with("data:")) {
    line.remove_prefix(4);
    if (line.starts_with(':')) line.remove_prefix(1);
    if (line.starts_with(' ')) line.remove_prefix(1);
    data_ += line;
    data_ += '\n';
  }
  line_.clear();
}

}  // namespace estafet::http
