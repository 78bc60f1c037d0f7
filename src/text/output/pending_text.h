#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

namespace estafet {

bool is_blank(char byte);
std::string_view without_trailing_space(std::string_view text);
std::string_view without_outer_space(std::string_view text);

// Text that has arrived and that a parser has not yet used.
class PendingText {
 public:
  void append(std::string_view text);
  // No more will come, so nothing need wait for it.
  void close() { closed_ = true; }
  bool is_closed() const { return closed_; }

  std::string_view view() const { return std::string_view(text_).substr(used_); }
  bool empty() const { return view().empty(); }
  // What these return is valid until the next append.
  std::string_view take(size_t bytes);
  std::string_view take_all() { return take(view().size()); }
  std::string_view take_space();

  // Takes the marker if the text starts with it.
  bool skip(std::string_view marker);
  // Whether the text is too short to tell if it starts with the marker.
  bool may_become(std::string_view marker) const;

  struct Stretch {
    std::string_view text;
    std::string_view marker;  // empty if none has come
  };
  // Takes up to the end of the first marker, or else all but an ending that may become one.
  Stretch take_through(std::initializer_list<std::string_view> markers);

 private:
  std::string text_;
  size_t used_ = 0;
  bool closed_ = false;
};

}  // namespace estafet
