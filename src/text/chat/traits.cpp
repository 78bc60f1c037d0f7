#include "text/chat/traits.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/fitting.h"

namespace estafet {
namespace {

constexpr const char* kTrialTools = R"([{"type": "function", "function": {
  "name": "function_name", "description": "A trial", "parameters": {"type": "object", "required": ["parameter_name"],
  "properties": {"parameter_name": {"type": "string", "description": "A trial"}}}}}])";
constexpr const char* kTrialArguments = R"({"parameter_name": "the value"})";
constexpr const char* kShortTrialId = "trialcall";
constexpr const char* kLongTrialId = "call_0123456789abcdef01234567";

bool prints(std::string_view prompt, std::string_view text) { return prompt.find(text) != std::string_view::npos; }

Json trial_parts(std::initializer_list<const char*> texts) {
  Json parts = Json::array();
  for (const char* text : texts) parts.push_back({{"type", "text"}, {"text", text}});
  return parts;
}

class TemplateTrials {
 public:
  TemplateTrials(const RenderTrial& render, bool with_tools) : render_(render), with_tools_(with_tools) {}

  TemplateTraits run(std::string_view source) && {
    const TemplateTraits::ContentForms user = try_forms("user", [](const Json& it) { return Json::array({it}); });
    // The template is not for chats, or needs variables that only a request has.
    if (!user.text && !user.parts) return {};
    traits_.forms["user"] = user;
    for (const char* role : {"system", "developer"}) {
      traits_.forms[role] = try_forms(role, [&](const Json& it) { return Json::array({it, question()}); });
    }
    traits_.forms["assistant"] =
        try_forms("assistant", [&](const Json& it) { return Json::array({question(), it, question()}); });
    traits_.system = try_places("system");
    // Many templates print any role, and their models have never seen this one.
    traits_.developer =
        prints(source, "developer") ? try_places("developer") : TemplateTraits::Places{.first = TrialOutcome::kDropped};
    traits_.repeats_roles = outcome(Json::array({question(), question()}), {}) != TrialOutcome::kFailed;
    try_tools();
    return std::move(traits_);
  }

 private:
  std::optional<std::string> prompt_of(const Json& messages, bool add_generation_prompt = true) {
    if (too_costly_) return std::nullopt;
    try {
      std::string prompt = render_(messages, with_tools_ ? &tools_ : nullptr, add_generation_prompt);
      traits_.printed.append(prompt, 0, kMostPrintedBytes);
      return prompt;
    } catch (const Error& error) {
      too_costly_ = error.kind() == ErrorKind::kTooLarge;
      return std::nullopt;
    }
  }

  TrialOutcome outcome(const Json& messages, std::initializer_list<const char*> texts) {
    const std::optional<std::string> prompt = prompt_of(messages);
    if (!prompt) return TrialOutcome::kFailed;
    const bool shown = std::ranges::all_of(texts, [&](const char* text) { return prints(*prompt, text); });
    return shown ? TrialOutcome::kShown : TrialOutcome::kDropped;
  }

  bool shows(const Json& messages, std::initializer_list<const char*> texts) {
    return outcome(messages, texts) == TrialOutcome::kShown;
  }

  Json message(const char* role, const char* text) const {
    return {{"role", role}, {"content", traits_.forms_of(role).text ? Json(text) : trial_parts({text})}};
  }

  Json question() const { return message("user", "A question"); }

  // A template that wants a string fails on a list, drops some of it, or prints its keys along with the text.
  template <typename Chat>
  TemplateTraits::ContentForms try_forms(const char* role, const Chat& chat_around) {
    const auto chat_with = [&](const Json& content) { return chat_around({{"role", role}, {"content", content}}); };
    const std::string prompt = prompt_of(chat_with(trial_parts({"PartOne", "PartTwo", "PartThree"}))).value_or("");
    const bool quotes = prints(prompt, "'PartOne'") || prints(prompt, "\"PartOne\"") || prints(prompt, "PartOne\\\"");
    return {.text = shows(chat_with("WholeText"), {"WholeText"}),
            .parts = prints(prompt, "PartOne") && prints(prompt, "PartTwo") && prints(prompt, "PartThree") && !quotes};
  }

  TemplateTraits::Places try_places(const char* role) {
    const Json first = message("system", "FirstRule");
    const Json rule = message(role, "TrialRule");
    const Json answer = message("assistant", "An answer");
    return {.first = outcome(Json::array({rule, question()}), {"TrialRule"}),
            .after_another = shows(Json::array({first, rule, question()}), {"FirstRule", "TrialRule"}),
            .late = shows(Json::array({first, question(), rule, answer, question(), message(role, "LastRule")}),
                          {"FirstRule", "TrialRule", "LastRule"})};
  }

  Json call(bool arguments_as_text, const char* id) const {
    const Json arguments = arguments_as_text ? Json(kTrialArguments) : Json::parse(kTrialArguments);
    Json turn = message("assistant", "");
    turn["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", "function_name"}, {"arguments", arguments}}}});
    return turn;
  }

  Json tool_chat(bool arguments_as_text, const char* id, Json result) const {
    result.update({{"name", "function_name"}, {"tool_call_id", id}});
    return Json::array({question(), call(arguments_as_text, id), std::move(result)});
  }

  void try_tools() {
    with_tools_ = true;
    traits_.shows_tools = outcome(Json::array({question()}), {"function_name"}) != TrialOutcome::kDropped;
    const auto shows_call = [&](bool arguments_as_text, const char* id) {
      return shows(tool_chat(arguments_as_text, id, message("tool", "A result")), {"the value"});
    };
    if (!shows_call(/*arguments_as_text=*/false, kShortTrialId)) {
      traits_.shows_calls = traits_.needs_arguments_as_text = shows_call(/*arguments_as_text=*/true, kShortTrialId);
    }
    const bool as_text = traits_.needs_arguments_as_text;
    traits_.needs_short_call_ids = traits_.shows_calls && !shows_call(as_text, kLongTrialId);
    traits_.forms["tool"] = try_forms("tool", [&](const Json& it) { return tool_chat(as_text, kShortTrialId, it); });
    traits_.shows_results = shows(tool_chat(as_text, kShortTrialId, message("tool", "A result")), {"A result"});
    if (traits_.shows_calls && !traits_.shows_tools) find_example_call();
    if (!traits_.shows_tools) traits_.printed += explain_calls(traits_.example_call);
  }

  // Renders a plain answer and a call. What the call has in place of the answer's text is the example.
  void find_example_call() {
    const auto ending_with = [&](const Json& turn) {
      return prompt_of(Json::array({question(), turn}), /*add_generation_prompt=*/false).value_or("");
    };
    const std::string plain = ending_with(message("assistant", "TrialAnswer"));
    const std::string calling = ending_with(call(traits_.needs_arguments_as_text, kShortTrialId));
    const size_t answer = plain.find("TrialAnswer");
    if (answer == std::string::npos) return;
    const std::string_view before = std::string_view(plain).substr(0, answer);
    const std::string_view after = std::string_view(plain).substr(answer + std::string_view("TrialAnswer").size());
    std::string_view example = calling;
    if (!example.starts_with(before)) return;
    example.remove_prefix(before.size());
    if (example.ends_with(after)) example.remove_suffix(after.size());
    if (prints(example, "the value")) traits_.example_call = example;
  }

  static constexpr size_t kMostPrintedBytes = size_t{64} << 10U;

  const RenderTrial& render_;
  const Json tools_ = Json::parse(kTrialTools);
  bool with_tools_;
  bool too_costly_ = false;
  TemplateTraits traits_;
};

}  // namespace

TemplateTraits::ContentForms TemplateTraits::forms_of(std::string_view role) const {
  for (const std::string_view candidate : {role, std::string_view("user")}) {
    const auto found = forms.find(candidate);
    if (found != forms.end() && (found->second.text || found->second.parts)) return found->second;
  }
  return {};
}

TemplateTraits find_template_traits(const RenderTrial& render, std::string_view source, bool with_tools) {
  return TemplateTrials(render, with_tools).run(source);
}

}  // namespace estafet
