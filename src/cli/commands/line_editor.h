#pragma once

#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace estafet {

// Reads lines from the terminal, with editing keys and a history that is kept in memory only. It writes to standard
// error, so that standard output can be saved.
class LineEditor {
 public:
  struct Line {
    std::string text;
    bool interrupted = false;  // by Ctrl-C, which drops the text
  };

  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Empty at Ctrl-D.
  std::optional<Line> read(std::string prompt);

 private:
  std::string prompt_;
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace estafet
