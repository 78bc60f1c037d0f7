#include "text/output/pending_text.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

constexpr std::string_view kBlankBytes = " \t\r\n";

}  // namespace

bool is_blank(char byte) { return kBlankBytes.find(byte) != std::string_view::npos; }

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kBlankBytes) + 1);
}

std::string_view without_outer_space(std::string_view text) {
  return without_trailing_space(text.substr(std::min(text.find_first_not_of(kBlankBytes), text.size())));
}

void PendingText::append(std::string_view text) {
  text_.erase(0, std::exchange(used_, 0));
  text_ += text;
}

std::string_view PendingText::take(size_t bytes) {
  const std::string_view taken = view().substr(0, bytes);
  used_ += taken.size();
  return taken;
}

std::string_view PendingText::take_space() { return take(view().find_first_not_of(kBlankBytes)); }

bool PendingText::skip(std::string_view marker) {
  if (!view().starts_with(marker)) return false;
  take(marker.size());
  return true;
}

bool PendingText::may_become(std::string_view marker) const {
  return !closed_ && view().size() < marker.size() && marker.starts_with(view());
}

PendingText::Stretch PendingText::take_through(std::initializer_list<std::string_view> markers) {
  const std::string_view all = view();
  for (size_t length = 0; length < all.size(); ++length, ++used_) {
    for (const std::string_view marker : markers) {
      if (skip(marker)) return {.text = all.substr(0, length), .marker = marker};
      if (may_become(marker)) return {.text = all.substr(0, length)};
    }
  }
  return {.text = all};
}

}  // namespace estafet
