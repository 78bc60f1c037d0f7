#include "grammar/answer.h"

#include <algorithm>
#include <utility>

#include "grammar/schema/schema_writer.h"
#include "grammar/structural_tag.h"
#include "text/output/markup.h"
#include "text/output/pending_text.h"

namespace estafet::grammar {
namespace {

template <typename Write>
auto blaming(const std::string& path, const Write& write) {
  try {
    return write();
  } catch (const Error& error) {
    throw Error(error.kind(), error.what(), path);
  }
}

// What shows that a call has begun: tags anywhere, and other text at the start of a message.
struct CallSigns {
  std::vector<std::string> tags;
  std::vector<std::string> starts;
};

CallSigns signs_of(const CallFormat& format) {
  CallSigns signs;
  const auto add = [&](std::string_view markup, bool may_start) {
    const std::vector<MarkupPiece> pieces = pieces_of(markup);
    const auto text = std::ranges::find(pieces, Hole::kNone, &MarkupPiece::hole);
    if (text == pieces.end()) return;
    const std::string_view sign = without_outer_space(text->text);
    if (starts_with_tag(sign) && (may_start || text == pieces.begin())) {
      signs.tags.emplace_back(sign);
    } else if (may_start) {
      signs.starts.emplace_back(sign.starts_with('{') ? "{" : sign);
    }
  };
  for (const std::string_view open : format.opens) add(open, /*may_start=*/true);
  for (const std::string_view head : format.heads) add(head, std::ranges::count(format.opens, "") > 0);
  return signs;
}

class AnswerWriter {
 public:
  AnswerWriter(RuleSet& rules, const AnswerForm& form) : rules_(rules), form_(form) {}

  const Rule* write() {
    if (!form_.spacing_path.empty()) blaming(form_.spacing_path, [&] { check_spacing(); });
    std::vector<const Rule*> answers;
    if (!form_.tools.empty()) {
      signs_ = signs_of(*form_.calls);
      write_calls();
      answers.push_back(rules_.sequence({frames_before_calls(), calls_}));
    }
    if (!form_.only_calls) {
      const Rule* content =
          form_.document ? blaming(form_.document->path, [&] { return write_document(); }) : write_text_and_calls();
      answers.push_back(rules_.sequence({optional_frame(&ReasoningFormat::answer_start), content}));
    }
    return after_reasoning(rules_.any_of(std::move(answers)));
  }

 private:
  const Rule* markup(std::string_view text) { return add_markup(rules_, text); }

  void check_spacing() {
    const Rule* space = add_space(rules_, form_.spacing);
    rules_.settle();
    if (!space->is_possible()) fail(ErrorKind::kInvalid, "the pattern matches no run of spaces, tabs and newlines");
  }

  const Rule* optional_frame(std::string_view ReasoningFormat::* frame) {
    const std::string_view text = form_.reasoning_format != nullptr ? form_.reasoning_format->*frame : "";
    return text.empty() ? markup("") : rules_.optional(markup(text));
  }

  // Some formats have an empty message before the calls.
  const Rule* frames_before_calls() {
    const ReasoningFormat* format = form_.reasoning_format;
    if (format == nullptr || format->frames.empty() || starts_with_tag(format->resume)) return markup("");
    return rules_.sequence(
        {optional_frame(&ReasoningFormat::answer_start), rules_.optional(markup(format->frames.front()))});
  }

  const Rule* write_document() {
    const Json& source = form_.document->source;
    const Rule* document = nullptr;
    switch (form_.document->kind) {
      case AnswerForm::Kind::kSchema:
        return SchemaWriter(rules_, nullptr, form_.spacing).add(source);
      case AnswerForm::Kind::kEbnf:
        return rules_.hand_over();
      case AnswerForm::Kind::kStructuralTag:
        document = add_structural_tag(rules_, source, form_.spacing);
        break;
      case AnswerForm::Kind::kRegex:
        document = rules_.last_text(TextSet::matching_whole(source.get<std::string>(), rules_.effort()));
        break;
      case AnswerForm::Kind::kChoice:
        std::vector<Spelling> choices;
        for (const Json& choice : source) {
          rules_.effort().spend(choices.emplace_back(choice.get<std::string>()).text.size());
        }
        document = rules_.make<SpellingsRule>(std::move(choices));
    }
    rules_.settle();
    if (!document->is_possible()) fail(ErrorKind::kInvalid, "no text can meet it");
    return document;
  }

  static const Rule* write_arguments(SchemaWriter& writer, const AnswerForm::Tool& tool) {
    try {
      return writer.add(tool.parameters, {.place = Place::kArguments, .lenient = !tool.strict});
    } catch (const Error&) {
      if (tool.strict) throw;
      return writer.add(Json::object(), {.place = Place::kArguments});
    }
  }

  void write_calls() {
    constexpr int64_t kMostCalls = 32;
    const CallFormat& format = *form_.calls;
    SchemaWriter writer(rules_, &format, form_.spacing);
    std::vector<const Rule*> tools;
    for (const AnswerForm::Tool& tool : form_.tools) {
      const Rule* arguments = blaming(tool.path, [&] { return write_arguments(writer, tool); });
      const std::string quoted = dump_json(tool.name);
      const std::string name = format.heads.front().starts_with('{') && format.heads.front()[1] == '"'
                                   ? quoted.substr(1, quoted.size() - 2)
                                   : tool.name;
      tools.push_back(rules_.sequence({add_markup(rules_, format.heads.front(), name), arguments}));
    }
    call_ = rules_.sequence({rules_.any_of(std::move(tools)), markup(format.tail)});
    std::vector<const Rule*> opens{markup(format.opens.front())};
    // Llama's calls may come with their tag or without it.
    if (format.opens.front().empty() && format.opens.size() > 1 && !form_.only_calls) {
      opens.push_back(markup(format.opens[1]));
    }
    const Rule* open = rules_.any_of(std::move(opens));
    const Counts counts{1, form_.parallel_calls && !format.has_one_call ? kMostCalls : 1};
    calls_ =
        format.opens_each_call
            ? rules_.repeated(rules_.sequence({open, call_, markup(format.close)}), markup(format.separator), counts)
            : rules_.sequence({open, rules_.repeated(call_, markup(format.separator), counts), markup(format.close)});
  }

  // The calls that may follow text or reasoning. Only a tag can mark where they begin.
  const Rule* tagged_calls() {
    const CallFormat& format = *form_.calls;
    // The parser also takes a call that lacks the outer tag.
    const Rule* bare = starts_with_tag(format.heads.front())
                           ? rules_.sequence({call_, rules_.optional(markup(format.close))})
                           : calls_;
    if (!format.opens.front().empty()) return rules_.any_of({calls_, bare});
    return format.opens.size() > 1 ? rules_.sequence({markup(format.opens[1]), call_}) : bare;
  }

  const Rule* write_text_and_calls() {
    Effort& effort = rules_.effort();
    TextSet text = TextSet::without(signs_.tags, effort);
    for (const std::string& start : signs_.starts) {
      Pattern pattern = parse_pattern("^\\s*", effort);
      pattern.parts.push_back(literal_pattern(start));
      text.narrow({complement(searching_for(pattern, effort))}, effort);
    }
    if (signs_.tags.empty()) return rules_.last_text(text);
    return rules_.any_of(
        {rules_.last_text(text), rules_.sequence({rules_.text_before(text, signs_.tags), tagged_calls()})});
  }

  const Rule* after_reasoning(const Rule* answer) {
    if (form_.reasoning == Reasoning::kOff) return answer;
    const ReasoningFormat& format = *form_.reasoning_format;
    std::vector<std::string> ends = signs_.tags;
    ends.emplace_back(format.end);
    std::vector<const Rule*> endings{rules_.sequence({markup(format.end), markup(format.resume), answer})};
    if (!signs_.tags.empty()) endings.push_back(tagged_calls());
    const Rule* rest = rules_.sequence(
        {rules_.text_before(TextSet::without(ends, rules_.effort()), ends), rules_.any_of(std::move(endings))});
    if (form_.reasoning == Reasoning::kOpen) return rest;
    return rules_.any_of({rules_.sequence({markup(format.start), rest}), answer});
  }

  RuleSet& rules_;
  const AnswerForm& form_;
  CallSigns signs_;
  const Rule* call_ = nullptr;  // without what opens and closes the calls
  const Rule* calls_ = nullptr;
};

}  // namespace

Sha256 AnswerForm::digest() const {
  std::string text =
      fmt::format("{} {} {} {} {} {} {} {}", fmt::ptr(calls), only_calls, parallel_calls, fmt::ptr(reasoning_format),
                  static_cast<int>(reasoning), spacing.fixed, dump_json(spacing.pattern), spacing_path);
  text += dump_json(cache_salt);
  if (document) {
    text += fmt::format("\n{} {} {}", static_cast<int>(document->kind), document->path, dump_json(document->source));
  }
  for (const Tool& tool : tools) {
    text += fmt::format("\n{} {} {} {}", dump_json(tool.name), tool.strict, tool.path, dump_json(tool.parameters));
  }
  return sha256(text);
}

const Rule* add_answer(RuleSet& rules, const AnswerForm& form) {
  const Rule* answer = AnswerWriter(rules, form).write();
  rules.settle();
  return answer;
}

}  // namespace estafet::grammar
