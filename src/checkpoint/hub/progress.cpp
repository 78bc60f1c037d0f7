#include "checkpoint/hub/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/log.h"

namespace estafet::hub {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr double kLogSeconds = 3;

std::string format_bytes(double bytes) {
  if (bytes >= 1e9) return fmt::format("{:.2f} GB", bytes / 1e9);
  if (bytes >= 1e6) return fmt::format("{:.1f} MB", bytes / 1e6);
  return bytes >= 1e3 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{:.0f} B", bytes);
}

}  // namespace

Progress::Progress(std::string name, std::optional<int64_t> size, int64_t done)
    : name_(std::move(name)), size_(size), done_at_start_(done), terminal_(isatty(STDERR_FILENO) != 0) {
  log_info("Downloading {} ({}){}", name_, size ? format_bytes(*size) : "size unknown",
           done > 0 ? ", resuming after " + format_bytes(done) : "");
}

Progress::~Progress() {
  if (drawn_) std::fputs("\r\033[K", stderr);
}

void Progress::update(int64_t done) {
  const Time now = Clock::now();
  if (to_seconds(now - shown_) < (terminal_ ? kRedrawSeconds : kLogSeconds)) return;
  shown_ = now;
  const double rate = std::max<double>(done - done_at_start_, 0) / to_seconds(now - started_);
  const std::string share = size_ > 0 ? fmt::format("{}%, ", done * 100 / *size_) : "";
  const std::string line = fmt::format("{}: {}{}, {}/s", name_, share, format_bytes(done), format_bytes(rate));
  if (terminal_) {
    std::fputs(fmt::format("\r{}\033[K", line).c_str(), stderr);
    drawn_ = true;
  } else {
    log_info("{}", line);
  }
}

}  // namespace estafet::hub
