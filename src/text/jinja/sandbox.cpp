#include "text/jinja/sandbox.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace estafet::jinja {
namespace {

uintptr_t stack_position() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

void check_string_size(size_t bytes) {
  if (bytes > kMaxStringBytes) {
    fail(ErrorKind::kTooLarge, "a string or the output is longer than the limit of {} MiB", kMaxStringBytes >> 20U);
  }
}

}  // namespace

void TrustedBytes::add(std::string_view text) {
  if (text.empty()) return;
  auto begin = reinterpret_cast<uintptr_t>(text.data());
  uintptr_t end = begin + text.size();
  auto next = begin_by_end_.lower_bound(begin);
  for (; next != begin_by_end_.end() && next->second <= end; next = begin_by_end_.erase(next)) {
    begin = std::min(begin, next->second);
    end = std::max(end, next->first);
  }
  begin_by_end_.emplace_hint(next, end, begin);
}

std::vector<TextRange> TrustedBytes::find_in(std::string_view text) const {
  std::vector<TextRange> ranges;
  if (text.empty()) return ranges;
  const auto begin = reinterpret_cast<uintptr_t>(text.data());
  const uintptr_t end = begin + text.size();
  for (auto next = begin_by_end_.upper_bound(begin); next != begin_by_end_.end() && next->second < end; ++next) {
    ranges.push_back({std::max(next->second, begin) - begin, std::min(next->first, end) - begin});
  }
  return ranges;
}

Sandbox::Level::Level(Sandbox& sandbox) : sandbox_(sandbox) {
  sandbox.step();
  if (sandbox.depth_ == kMaxDepth || stack_position() + kMaxStackBytes < sandbox.stack_start_) {
    fail(ErrorKind::kTooLarge, "recursion is deeper than the limit of {} levels", kMaxDepth);
  }
  ++sandbox.depth_;
}

Sandbox::Sandbox() : stack_start_(stack_position()) {}

void Sandbox::fail_out_of_steps() {
  fail(ErrorKind::kTooLarge, "rendering takes more than the limit of {} steps", kMaxSteps);
}

void Sandbox::use_memory(size_t bytes) {
  memory_ += bytes;
  if (memory_ > kMaxMemoryBytes) {
    fail(ErrorKind::kTooLarge, "rendering takes more than the limit of {} MiB of memory", kMaxMemoryBytes >> 20U);
  }
}

void Sandbox::trust(std::string_view text) {
  constexpr size_t kBytesPerMark = 48;
  step();
  use_memory(kBytesPerMark);
  trusted_.add(text);
}

void Sandbox::trust(std::string_view text, std::span<const TextRange> ranges) {
  for (const TextRange& range : ranges) trust(text.substr(range.begin, range.end - range.begin));
}

Value Sandbox::trust_like(const Value& text, std::string_view source) {
  const std::vector<TextRange> ranges = trusted_.find_in(source);
  step(ranges.size());
  if (lies_within(ranges, {0, source.size()})) trust(text.as_string());
  return text;
}

void Sandbox::append(MarkedText& text, std::string_view piece) {
  const size_t start = text.text.size();
  append(text.text, piece);
  const size_t known = text.trusted.size();
  const std::vector<TextRange> ranges = trusted_.find_in(piece);
  for (const TextRange& range : ranges) text.trust({start + range.begin, start + range.end});
  if (ranges.size() > 1) step(ranges.size());
  use_memory((text.trusted.size() - known) * sizeof(TextRange));
}

void Sandbox::append(std::string& text, std::string_view piece) {
  check_string_size(text.size() + piece.size());
  scan(piece.size());
  text += piece;
}

void Sandbox::append_repeated(std::string& text, std::string_view piece, int64_t count) {
  if (count <= 0 || piece.empty()) return;
  const size_t start = text.size();
  const size_t total = piece.size() * std::min(static_cast<size_t>(count), kMaxStringBytes + 1);
  check_string_size(start + total);
  scan(total);
  text.reserve(start + total);
  text += piece;
  for (size_t done = piece.size(); done < total; done *= 2) text.append(text, start, std::min(done, total - done));
}

void Sandbox::push(std::vector<Value>& values, const Value& value) {
  step();
  use_memory(sizeof(Value));
  values.push_back(value);
}

Value Sandbox::string(std::string_view text, Flavor flavor) {
  check_string_size(text.size());
  return Value::string({static_cast<const char*>(join({}, std::as_bytes(std::span(text)))), text.size()}, flavor);
}

Value Sandbox::string(const MarkedText& text, Flavor flavor) {
  const Value copy = string(text.text, flavor);
  trust(copy.as_string(), text.trusted);
  return copy;
}

Items Sandbox::items(std::span<const Value> values) {
  return Items({static_cast<const Value*>(join({}, std::as_bytes(values))), values.size()});
}

Value Sandbox::pair(const Value& first, const Value& second) { return tuple(std::array{first, second}); }

Value Sandbox::dict(std::span<const Member> members) {
  return Value::dict({static_cast<const Member*>(join({}, std::as_bytes(members))), members.size()});
}

std::string_view Sandbox::concatenate(std::string_view head, std::string_view tail) {
  if (head.empty()) return tail;
  if (tail.empty()) return head;
  const size_t size = head.size() + tail.size();
  check_string_size(size);
  const auto* joined = static_cast<const char*>(join(std::as_bytes(std::span(head)), std::as_bytes(std::span(tail))));
  if (joined != head.data()) trust({joined, head.size()}, trusted_.find_in(head));
  trust({joined + head.size(), tail.size()}, trusted_.find_in(tail));
  return {joined, size};
}

Items Sandbox::concatenate(const Items& head, const Items& tail) {
  if (head.empty()) return tail;
  if (tail.empty()) return head;
  const auto bytes_of = [this](const Items& part) {
    return std::as_bytes((part.contiguous().empty() ? items(part.to_vector()) : part).contiguous());
  };
  return Items({static_cast<const Value*>(join(bytes_of(head), bytes_of(tail))), head.size() + tail.size()});
}

std::byte* Sandbox::allocate(size_t bytes) {
  use_memory(bytes);
  return static_cast<std::byte*>(arena_.allocate(std::max<size_t>(bytes, 1), alignof(Value)));
}

// Bytes are only ever added past the end of what exists, so values that share a prefix never see a change.
const void* Sandbox::join(std::span<const std::byte> head, std::span<const std::byte> tail) {
  constexpr size_t kLongBytes = 256;
  const bool is_long = head.size() >= kLongBytes;
  const auto room = is_long ? room_after_.find(head.data() + head.size()) : room_after_.end();
  const std::byte* start = head.data();
  std::span<std::byte> spare;
  if (room != room_after_.end() && room->second.size() >= tail.size()) {
    spare = room->second;
    room_after_.erase(room);
  } else {
    const size_t capacity = head.size() + tail.size() + (is_long ? head.size() / 2 : 0);
    scan(head.size());
    std::byte* block = allocate(capacity);
    std::ranges::copy(head, block);
    start = block;
    spare = {block + head.size(), capacity - head.size()};
  }
  scan(tail.size());
  std::ranges::copy(tail, spare.data());
  spare = spare.subspan(tail.size());
  if (is_long && !spare.empty()) room_after_[spare.data()] = spare;
  return start;
}

}  // namespace estafet::jinja
