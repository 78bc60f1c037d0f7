#include "cli/commands/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <utility>

namespace estafet {
namespace {

volatile std::sig_atomic_t line_was_interrupted = 0;

EditLine* open_editor() {
  // Messages are sent as UTF-8, and in the locale C, as in a container, libedit would drop all but ASCII.
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "");
  // A packaged ncurses knows only the folder in which it was built, which the empty entry stands for.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:", /*overwrite=*/0);
  return el_init("estafet", stdin, stderr, stderr);
}

char* prompt_of(EditLine* editor) {
  void* prompt = nullptr;
  el_get(editor, EL_CLIENTDATA, &prompt);
  return static_cast<std::string*>(prompt)->data();
}

}  // namespace

LineEditor::LineEditor() : history_(history_init(), history_end), editor_(open_editor(), el_end) {
  constexpr int kKeptLines = 1000;
  if (!history_ || !editor_) throw std::bad_alloc();
  HistEvent event{};
  history(history_.get(), &event, H_SETSIZE, kKeptLines);
  history(history_.get(), &event, H_SETUNIQUE, 1);
  EditLine* editor = editor_.get();
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_CLIENTDATA, &prompt_);
  el_set(editor, EL_PROMPT, prompt_of);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);
  for (const auto& [key, action] : {std::pair{"^I", "ed-insert"}, std::pair{"^R", "em-inc-search-prev"},
                                    std::pair{"^W", "ed-delete-prev-word"}, std::pair{"\\e[3~", "ed-delete-next-char"},
                                    std::pair{"\\e[1;5C", "em-next-word"}, std::pair{"\\e[1;5D", "ed-prev-word"}}) {
    el_set(editor, EL_BIND, key, action, nullptr);
  }
}

std::optional<LineEditor::Line> LineEditor::read(std::string prompt) {
  prompt_ = std::move(prompt);
  // Without SA_RESTART, so that the signal ends the read.
  struct sigaction on_interrupt{};
  struct sigaction previous{};
  on_interrupt.sa_handler = [](int /*signal*/) { line_was_interrupted = 1; };
  line_was_interrupted = 0;
  sigaction(SIGINT, &on_interrupt, &previous);
  int length = 0;
  const char* typed = el_gets(editor_.get(), &length);
  sigaction(SIGINT, &previous, nullptr);
  if (typed == nullptr) return line_was_interrupted != 0 ? std::optional(Line{.interrupted = true}) : std::nullopt;

  Line line{.text = typed};
  if (line.text.ends_with('\n')) line.text.pop_back();
  HistEvent event{};
  if (!line.text.empty()) history(history_.get(), &event, H_ENTER, line.text.c_str());
  return line;
}

}  // namespace estafet
