#include "text/output/parser.h"

#include <utility>

#include "base/json.h"
#include "text/output/call_reader.h"

namespace estafet {

OutputParser::OutputParser(OutputSyntax syntax)
    : syntax_(std::move(syntax)), may_reason_(syntax_.reasoning == Reasoning::kPossible) {
  const auto watch = [&](std::vector<Marker>& markers, std::string_view markup, Role role) {
    if (!starts_with_tag(markup)) return;
    markers.push_back({markup, role});
    marker_bytes_ += first_text_of(markup).front();
  };
  if (const ReasoningFormat* format = syntax_.reasoning_format) {
    first_markers_ = {{format->start, Role::kReasoningStart}};
    std::vector<std::string_view> frames{format->end, format->resume, format->answer_start};
    frames.insert(frames.end(), format->frames.begin(), format->frames.end());
    for (const std::string_view frame : frames) {
      first_markers_.push_back({frame, Role::kFrame});
      if (!format->frames.empty()) watch(content_markers_, frame, Role::kFrame);
    }
    watch(reasoning_markers_, format->end, Role::kFrame);
  }
  if (const CallFormat* format = syntax_.calls) {
    for (std::vector<Marker>* markers : {&reasoning_markers_, &content_markers_}) {
      for (const std::string_view open : format->opens) watch(*markers, open, Role::kOpen);
      // Models often leave out the outer tag.
      for (const std::string_view head : format->heads) watch(*markers, head, Role::kHead);
    }
  }
  if (syntax_.reasoning == Reasoning::kOpen) {
    reasoning_ = true;
    place_ = Place::kText;
  }
}

OutputParser::OutputParser(OutputParser&&) noexcept = default;
OutputParser& OutputParser::operator=(OutputParser&&) noexcept = default;
OutputParser::~OutputParser() = default;

void OutputParser::push(std::string_view text, ParsedOutput& output) {
  pending_.append(text);
  while (advance(output)) {
  }
}

void OutputParser::finish(ParsedOutput& output) {
  pending_.close();
  push({}, output);
  if (calls_ == 0) output.content += std::exchange(withheld_, {});
}

std::string OutputParser::push_reasoning(std::string_view text, ParsedOutput& output) {
  if (answering_ || syntax_.reasoning_format == nullptr) return std::string(text);
  pending_.append(text);
  while (!answering_ && advance(output)) {
  }
  return answering_ ? std::exchange(withheld_, {}).append(pending_.take_all()) : std::string();
}

bool OutputParser::advance(ParsedOutput& output) {
  switch (place_) {
    case Place::kMessageStart:
      return read_message_start();
    case Place::kText:
      return read_text(output);
    case Place::kAmongCalls:
      return read_among_calls(output);
    case Place::kCall:
      break;
  }
  return read_call(output);
}

MarkupMatch OutputParser::match(std::string_view markup) const {
  return match_markup(markup, pending_.view(), pending_.is_closed());
}

bool OutputParser::read_message_start() {
  const std::string_view space = pending_.take_space();
  if (!drops_space_) withheld_ += space;
  if (pending_.empty()) return false;
  for (const Marker& marker : first_markers_) {
    if (marker.role == Role::kReasoningStart && !may_reason_) continue;
    const MarkupMatch found = match(marker.markup);
    if (found.is_unknown()) return false;
    if (!found.found()) continue;
    follow(marker, found);
    return true;
  }
  if (!std::exchange(answering_, true)) return true;
  if (syntax_.calls != nullptr) {
    bool needs_no_open = false;
    for (const std::string_view open : syntax_.calls->opens) {
      needs_no_open = needs_no_open || open.empty();
      const MarkupMatch found = match(open);
      if (found.is_unknown()) return false;
      if (!found.found()) continue;
      follow({open, Role::kOpen}, found);
      return true;
    }
    if (needs_no_open) {
      follow({"", Role::kOpen}, {});
      return true;
    }
  }
  place_ = Place::kText;
  return true;
}

bool OutputParser::read_text(ParsedOutput& output) {
  add_text(pending_.take(pending_.view().find_first_of(marker_bytes_)), output);
  if (pending_.empty()) return false;
  for (const Marker& marker : reasoning_ ? reasoning_markers_ : content_markers_) {
    const MarkupMatch found = match(marker.markup);
    if (found.is_unknown()) return false;
    if (!found.found()) continue;
    follow(marker, found);
    return true;
  }
  add_text(pending_.take(1), output);
  return true;
}

void OutputParser::follow(const Marker& marker, const MarkupMatch& found) {
  if (marker.role == Role::kOpen || marker.role == Role::kHead) {
    place_ = Place::kAmongCalls;
    tagged_ = starts_with_tag(marker.markup);
    called_ = false;
    if (marker.role == Role::kOpen) withheld_ += pending_.take(found.length);
    if (marker.role == Role::kHead) begin_call(found);
    return;
  }
  pending_.take(found.length);
  withheld_.clear();
  reasoning_ = marker.role == Role::kReasoningStart;
  may_reason_ = !syntax_.reasoning_format->frames.empty();
  drops_space_ = true;
  place_ = reasoning_ ? Place::kText : Place::kMessageStart;
}

bool OutputParser::read_among_calls(ParsedOutput& output) {
  const CallFormat& format = *syntax_.calls;
  const std::string_view space = pending_.take_space();
  if (!called_) withheld_ += space;
  if (pending_.empty() && !pending_.is_closed()) return false;
  if (called_) {
    for (const std::string_view markup : {format.close, format.tail, format.separator}) {
      const MarkupMatch found = match(markup);
      if (found.is_unknown()) return false;
      if (found.failed()) continue;
      pending_.take(found.is_cut() ? pending_.view().size() : found.length);
      if (found.is_cut() || markup == format.close) leave_calls(output);
      return true;
    }
  }
  if (format.notation == Notation::kCallObject) {
    if (pending_.view().starts_with('{')) {
      begin_call({});
      return true;
    }
    // Small models put a list between the tags.
    if (pending_.view().substr(0, 1).find_first_of(called_ ? "],;" : "[") == 0) {
      const std::string_view punctuation = pending_.take(1);
      if (!called_) withheld_ += punctuation;
      return true;
    }
  } else {
    for (const std::string_view head : format.heads) {
      const MarkupMatch found = match(head);
      if (found.is_unknown()) return false;
      // Prose may look like a call that has no tag, so that has to name one of the tools.
      const bool is_marked = tagged_ || format.notation != Notation::kPython;
      if (!found.found() || !(is_marked || (syntax_.schemas && syntax_.schemas->contains(found.name)))) continue;
      begin_call(found);
      return true;
    }
  }
  leave_calls(output);
  return true;
}

void OutputParser::begin_call(const MarkupMatch& head) {
  const CallFormat& format = *syntax_.calls;
  place_ = Place::kCall;
  named_ = false;
  withheld_ += pending_.take(head.length);
  call_id_ = format.id == CallId::kNameAndNumber ? fmt::format("functions.{}:{}", head.name, head.id) : "";
  CallStart call{.format = &format, .name = head.name, .forced = syntax_.forced};
  if (syntax_.schemas && syntax_.schemas->contains(head.name)) {
    call.parameters = SchemaView(syntax_.schemas->at(head.name));
  }
  switch (format.notation) {
    case Notation::kCallObject:
      reader_ = call_object_reader(tagged_);
      break;
    case Notation::kJson:
      reader_ = json_reader(std::move(call));
      break;
    case Notation::kTags:
      reader_ = tag_reader(std::move(call));
      break;
    case Notation::kElements:
      reader_ = element_reader(std::move(call));
      break;
    case Notation::kPython:
    case Notation::kBareKeys:
      reader_ = literal_reader(std::move(call));
      break;
  }
}

bool OutputParser::read_call(ParsedOutput& output) {
  const std::string_view before = pending_.view();
  CallReader::Progress progress = reader_->read(pending_);
  if (!progress.name.empty()) {
    named_ = called_ = answering_ = true;
    reasoning_ = false;
    withheld_.clear();
    ++calls_;
  }
  if (!named_) withheld_ += before.substr(0, before.size() - pending_.view().size());

  const bool has_news = !progress.name.empty() || !progress.arguments.empty();
  if (has_news && (syntax_.parallel_calls || calls_ == 1)) {
    if (output.calls.empty() || output.calls.back().index != calls_ - 1) {
      output.calls.push_back(
          {.index = calls_ - 1, .name = std::move(progress.name), .id = std::exchange(call_id_, {})});
    }
    output.calls.back().arguments += progress.arguments;
  }
  if (!progress.ended && !pending_.is_closed()) return false;
  if (!progress.ended && named_) pending_.take_all();
  called_ = named_;
  place_ = Place::kAmongCalls;
  if (!named_) leave_calls(output);
  return true;
}

void OutputParser::leave_calls(ParsedOutput& output) {
  if (!called_) add_text(std::exchange(withheld_, {}), output);
  drops_space_ = true;
  place_ = called_ ? Place::kMessageStart : Place::kText;
}

void OutputParser::add_text(std::string_view text, ParsedOutput& output) {
  if (reasoning_) {
    output.reasoning += text;
    return;
  }
  const std::string_view solid = syntax_.calls == nullptr ? text : without_trailing_space(text);
  if (!solid.empty()) output.content += std::exchange(withheld_, {}).append(solid);
  withheld_ += text.substr(solid.size());
}

}  // namespace estafet
