#include <atomic>
#include <random>

#include "base/json.h"
#include "base/utf8.h"
#include "fuzzing.h"
#include "grammar/answer.h"

namespace estafet {
namespace {

using grammar::AnswerForm;

AnswerForm form_of(unsigned choice, const std::string& text) {
  using enum AnswerForm::Kind;
  if (choice % 4 == 1) return {.document = AnswerForm::Document{kRegex, text}};
  const Json source = parse_json(text, "the input");
  if (choice % 4 < 3) return {.document = AnswerForm::Document{choice % 4 == 0 ? kSchema : kStructuralTag, source}};
  return {.tools = {{"f", source, choice < 128}},
          .calls = &call_formats()[choice / 4 % call_formats().size()],
          .only_calls = true};
}

}  // namespace

// The first byte says what the rest is. Whatever a schema's rules let a random writer finish must be JSON.
void fuzz(std::string_view input) {
  if (input.empty()) return;
  const auto choice = static_cast<unsigned char>(input.front());
  std::atomic<bool> abandoned = false;
  grammar::Effort effort(abandoned, [&] { abandoned = true; });
  grammar::RuleSet rules(effort);
  const grammar::Rule* start = nullptr;
  try {
    start = add_answer(rules, form_of(choice, to_valid_utf8(input.substr(1))));
  } catch (const grammar::Effort::Abandoned&) {
    return;
  }
  std::minstd_rand random(input.size());
  grammar::Run run;
  run.limit_time();
  grammar::Paths paths = run.begin(*start);
  grammar::Paths next;
  for (std::string text; text.size() < 100; std::swap(paths, next)) {
    if (paths.may_end && choice % 4 == 0) ESTAFET_CHECK(Json::accept(text));
    auto byte = static_cast<uint8_t>(random() % 2 == 0 ? '"' : random());
    for (int tries = 0; !run.advance(paths, text.size(), byte, next); byte += 37) {
      if (++tries == 256) return;
    }
    text += static_cast<char>(byte);
  }
}

}  // namespace estafet
