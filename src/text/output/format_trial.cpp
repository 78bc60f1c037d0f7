#include "text/output/format_trial.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/output/markup.h"
#include "text/output/parser.h"

namespace estafet {
namespace {

constexpr std::string_view kTrialQuestion = "TrialQuestion";
constexpr std::string_view kTrialThought = "TrialThought";
constexpr std::string_view kTrialContent = "TrialContent";
constexpr std::string_view kTrialTool = "trial_tool";

Json trial_arguments() { return {{"count", 2}, {"text", "a b"}}; }

Json trial_parameters() {
  return Json::parse(R"({"type": "object", "required": ["count", "text"], "properties": {
      "count": {"type": "integer", "description": "A"}, "text": {"type": "string", "description": "B"}}})");
}

bool has_text(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// What a template prints for an answer, and the prompt that it would follow.
struct Trial {
  std::string prompt;
  std::string answer;
};

std::optional<Trial> render_trial(const ChatTemplate& chat_template, const Json& answer) {
  const Json function = {{"name", kTrialTool}, {"description", "C"}, {"parameters", trial_parameters()}};
  const Json tools = Json::array({{{"type", "function"}, {"function", function}}});
  const Json question = {{"role", "user"}, {"content", kTrialQuestion}};
  Trial trial;
  try {
    trial.prompt = chat_template.render(Json::array({question}), {.tools = &tools});
    trial.answer =
        chat_template.render(Json::array({question, answer}), {.tools = &tools, .add_generation_prompt = false});
  } catch (const Error&) {
    return std::nullopt;
  }
  const size_t in_prompt = trial.prompt.rfind(kTrialQuestion);
  const size_t in_answer = trial.answer.rfind(kTrialQuestion);
  if (in_prompt == std::string::npos || in_answer == std::string::npos) return std::nullopt;
  trial.answer.erase(0, in_answer);
  const std::string_view asked = std::string_view(trial.prompt).substr(in_prompt);
  auto shared = static_cast<size_t>(std::ranges::mismatch(asked, trial.answer).in1 - asked.begin());
  // The two may part ways inside a tag.
  const size_t tag = asked.substr(0, shared).find_last_of("<>");
  if (shared < asked.size() && tag != std::string::npos && asked[tag] == '<') shared = tag;
  trial.answer.erase(0, shared);
  trial.prompt.resize(in_prompt + shared);
  return trial;
}

// Templates differ in what they ask of a call's id, of its arguments and of the content beside it.
std::vector<Trial> render_call_trials(const ChatTemplate& chat_template, bool with_thought) {
  std::vector<Trial> trials;
  for (const Json& arguments : {trial_arguments(), Json(dump_json(trial_arguments()))}) {
    for (const std::string& id : {std::string("trial0000"), fmt::format("functions.{}:0", kTrialTool)}) {
      const Json call = {
          {"id", id}, {"type", "function"}, {"function", {{"name", kTrialTool}, {"arguments", arguments}}}};
      Json answer = {{"role", "assistant"}, {"content", ""}, {"tool_calls", Json::array({call})}};
      if (with_thought) answer["reasoning_content"] = kTrialThought;
      std::optional<Trial> trial = render_trial(chat_template, answer);
      if (trial && has_text(trial->answer, "a b")) trials.push_back(*std::move(trial));
    }
  }
  return trials;
}

ParsedOutput parse_trial(const Trial& trial, const CallFormat* calls, const ReasoningFormat* reasoning) {
  OutputParser parser({.reasoning_format = reasoning,
                       .reasoning = reasoning != nullptr ? reasoning_after(*reasoning, trial.prompt) : Reasoning::kOff,
                       .calls = calls,
                       .schemas = std::make_shared<const Json>(Json{{kTrialTool, trial_parameters()}})});
  ParsedOutput output;
  parser.push(trial.answer, output);
  parser.finish(output);
  return output;
}

template <typename Format>
std::vector<const Format*> formats_named(std::span<const Format> formats, std::string_view name) {
  std::vector<const Format*> named;
  for (const Format& format : formats) {
    if (name.empty() || std::ranges::count(format.names, name) > 0) named.push_back(&format);
  }
  return named;
}

// The first of those with the highest score. A format without a score is ruled out.
template <typename Format, typename Score>
const Format* best_format(const std::vector<const Format*>& formats, const Score& score_of) {
  const Format* best = nullptr;
  std::optional<int64_t> highest;
  for (const Format* format : formats) {
    if (const std::optional<int64_t> score = score_of(*format); score > highest) {
      highest = score;
      best = format;
    }
  }
  return best;
}

// The bytes of `hints`, if there are any and `has` finds them all.
template <typename Has>
std::optional<int64_t> hinted_bytes(const std::vector<std::string_view>& hints, const Has& has) {
  int64_t bytes = 0;
  for (const std::string_view hint : hints) {
    if (!has(hint)) return std::nullopt;
    bytes += std::ssize(hint);
  }
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

std::vector<std::string_view> tags_of(std::initializer_list<std::string_view> markups) {
  std::vector<std::string_view> tags;
  for (const std::string_view markup : markups) {
    if (!starts_with_tag(markup)) continue;
    const std::string_view text = first_text_of(markup);
    tags.push_back(text.ends_with('[') ? text.substr(0, text.size() - 1) : text);
  }
  return tags;
}

const ReasoningFormat* choose_reasoning(const ChatTemplate& chat_template, std::string_view name) {
  const std::vector<const ReasoningFormat*> formats = formats_named(reasoning_formats(), name);
  if (!name.empty()) return formats.front();
  std::vector<Trial> trials = render_call_trials(chat_template, /*with_thought=*/true);
  const Json answer = {{"role", "assistant"}, {"content", kTrialContent}, {"reasoning_content", kTrialThought}};
  if (std::optional<Trial> trial = render_trial(chat_template, answer)) {
    trials.insert(trials.begin(), *std::move(trial));
  }
  const auto* read_back = best_format(formats, [&](const ReasoningFormat& format) -> std::optional<int64_t> {
    for (const Trial& trial : trials) {
      const ParsedOutput output = parse_trial(trial, nullptr, &format);
      if (without_outer_space(output.reasoning) == kTrialThought) return -std::ssize(output.content);
    }
    return std::nullopt;
  });
  if (read_back != nullptr) return read_back;
  // Many templates drop the reasoning of earlier turns, and name its end only to find it.
  const std::string source = chat_template.source();
  return best_format(formats, [&](const ReasoningFormat& format) -> std::optional<int64_t> {
    const auto has = [&](std::string_view tag) { return has_text(source, tag); };
    const bool ends_any_message = starts_with_tag(format.resume);
    const auto bytes =
        hinted_bytes(tags_of({format.end, ends_any_message ? format.start : "", format.answer_start}), has);
    if (ends_any_message && !has(without_outer_space(format.start))) return std::nullopt;
    return bytes || !has(format.start) || !format.frames.empty() ? bytes : 0;
  });
}

// For a template that prints no call: the format whose tags it mentions, or else whose first tag is a token.
const CallFormat* hinted_calls(const std::vector<const CallFormat*>& formats, const ChatTemplate& chat_template,
                               const Tokenizer* tokenizer) {
  const std::string source = chat_template.source(/*for_tools=*/true);
  const auto* mentioned = best_format(formats, [&](const CallFormat& format) {
    const auto has = [&](std::string_view tag) { return has_text(source, tag); };
    const bool named_by_head = starts_with_tag(format.heads.front());
    const auto tags = tags_of({format.opens.front(), named_by_head ? format.heads.front() : format.key});
    return hinted_bytes(format.hints.empty() ? tags : format.hints, has);
  });
  const std::optional<Trial> trial = render_trial(chat_template, {{"role", "assistant"}, {"content", kTrialContent}});
  if (mentioned != nullptr || tokenizer == nullptr || !trial || !has_text(trial->prompt, kTrialTool)) return mentioned;
  return best_format(formats, [&](const CallFormat& format) {
    return hinted_bytes(tags_of({format.opens.front()}),
                        [&](auto tag) { return tokenizer->find_token(tag).has_value(); });
  });
}

}  // namespace

OutputFormats choose_output_formats(const ChatTemplate& chat_template, const Tokenizer* tokenizer,
                                    std::string_view call_name, std::string_view reasoning_name) {
  OutputFormats chosen{.reasoning = choose_reasoning(chat_template, reasoning_name)};
  const std::vector<const CallFormat*> formats = formats_named(call_formats(), call_name);
  const std::vector<Trial> trials = render_call_trials(chat_template, /*with_thought=*/false);
  chosen.calls = best_format(formats, [&](const CallFormat& format) -> std::optional<int64_t> {
    for (const Trial& trial : trials) {
      const ParsedOutput output = parse_trial(trial, &format, chosen.reasoning);
      if (output.calls.size() == 1 && output.calls.front().name == kTrialTool &&
          Json::parse(output.calls.front().arguments, nullptr, /*allow_exceptions=*/false) == trial_arguments()) {
        return -std::ssize(output.content) - std::ssize(output.reasoning);
      }
    }
    return std::nullopt;
  });
  if (chosen.calls != nullptr) return chosen;
  if (!trials.empty() && call_name.empty()) {
    chosen.unread_call = trials.front().answer;
  } else {
    chosen.calls = hinted_calls(formats, chat_template, tokenizer);
  }
  if (chosen.calls == nullptr) chosen.calls = formats.front();
  return chosen;
}

}  // namespace estafet
