#include "http/request_record.h"

#include <fmt/format.h>

#include <iterator>

#include "base/strings.h"

namespace estafet::http {
namespace {

// The number in "NAME;PARAMETER=NUMBER". The bound keeps sums of them from overflowing.
std::optional<double> find_timing_entry(std::string_view value, const char* name, const char* parameter) {
  constexpr double kLargest = 1e10;
  const std::string start = fmt::format("{};{}=", name, parameter);
  const size_t place = value.find(start);
  if (place == std::string_view::npos) return std::nullopt;
  value.remove_prefix(place + start.size());
  const auto number = parse_exactly<double>(value.substr(0, value.find(',')));
  return number && *number >= 0 && *number <= kLargest ? number : std::nullopt;
}

}  // namespace

std::string format_timing_header(const Work& work) {
  std::string value;
  for (const auto& [name, phase] : kPhaseNames) {
    fmt::format_to(std::back_inserter(value), "{};dur={:.3f}, ", name, 1000 * to_seconds(work.phases.*phase));
  }
  for (const auto& [name, count] : kTokenCountNames) {
    fmt::format_to(std::back_inserter(value), "{};desc={}, ", name, work.tokens.*count);
  }
  value.resize(value.size() - 2);
  return value;
}

std::optional<Work> parse_timing_header(std::string_view value) {
  Work work;
  for (const auto& [name, phase] : kPhaseNames) {
    const std::optional<double> milliseconds = find_timing_entry(value, name, "dur");
    if (!milliseconds) return std::nullopt;
    work.phases.*phase = from_seconds(*milliseconds / 1000);
  }
  for (const auto& [name, count] : kTokenCountNames) {
    const std::optional<double> tokens = find_timing_entry(value, name, "desc");
    if (!tokens) return std::nullopt;
    work.tokens.*count = static_cast<int64_t>(*tokens);
  }
  return work;
}

}  // namespace estafet::http
