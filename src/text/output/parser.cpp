#include "text/output/parser.h"

#include <utility>

#include "text/output/call_reader.h"

namespace estafet {

OutputParser::OutputParser(OutputSyntax syntax) : syntax_(std::move(syntax)), place_(answer_start()) {
  if (syntax_.reasoning == Reasoning::kPossible) place_ = Place::kStart;
  if (syntax_.reasoning == Reasoning::kOpen) place_ = Place::kReasoning;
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

bool OutputParser::advance(ParsedOutput& output) {
  switch (place_) {
    case Place::kStart:
      return read_start();
    case Place::kReasoning:
      return read_reasoning(output);
    case Place::kAfterReasoning:
      pending_.take_space();
      if (!pending_.empty()) place_ = answer_start();
      return !pending_.empty();
    case Place::kBeforeBareCall:
      return read_before_bare_call();
    case Place::kContent:
      return read_content(output);
    case Place::kCall:
      return read_call(output);
    case Place::kAfterCall:
      break;
  }
  return read_after_call();
}

bool OutputParser::read_start() {
  withheld_ += pending_.take_space();
  if (pending_.may_become(kReasoningStart)) return false;
  place_ = pending_.skip(kReasoningStart) ? Place::kReasoning : answer_start();
  if (place_ == Place::kReasoning) withheld_.clear();
  return true;
}

bool OutputParser::read_reasoning(ParsedOutput& output) {
  const auto [text, marker] = pending_.take_through({kReasoningEnd});
  output.reasoning += text;
  if (!marker.empty()) place_ = Place::kAfterReasoning;
  return !marker.empty();
}

bool OutputParser::read_before_bare_call() {
  withheld_ += pending_.take_space();
  if (pending_.may_become(kPythonTag)) return false;
  if (pending_.skip(kPythonTag) || (calls_ > 0 && (pending_.skip(";") || pending_.skip(",")))) return true;
  place_ = Place::kContent;
  if (pending_.view().starts_with('{')) begin_call({});
  return true;
}

bool OutputParser::read_content(ParsedOutput& output) {
  PendingText::Stretch stretch;
  if (syntax_.tools == ToolFormat::kNone) {
    output.content += std::exchange(withheld_, {}).append(pending_.take_all());
    return false;
  }
  if (syntax_.tools == ToolFormat::kLlama3) stretch = pending_.take_through({kPythonTag});
  if (syntax_.tools == ToolFormat::kHermes) stretch = pending_.take_through({kCallStart});
  // Qwen3-Coder often leaves out the outer tag.
  if (syntax_.tools == ToolFormat::kQwenXml) stretch = pending_.take_through({kCallStart, kFunctionStart});
  add_content(stretch.text, output);
  if (stretch.marker == kPythonTag) {
    place_ = Place::kBeforeBareCall;
  } else if (!stretch.marker.empty()) {
    begin_call(stretch.marker);
  }
  return !stretch.marker.empty();
}

bool OutputParser::read_call(ParsedOutput& output) {
  const std::string_view before = pending_.view();
  CallReader::Progress progress = reader_->read(pending_);
  if (!progress.name.empty()) {
    named_ = true;
    withheld_.clear();
    ++calls_;
  }
  if (!named_) withheld_ += before.substr(0, before.size() - pending_.view().size());

  const bool has_news = !progress.name.empty() || !progress.arguments.empty();
  if (has_news && (syntax_.parallel_calls || calls_ == 1)) {
    if (output.calls.empty() || output.calls.back().index != calls_ - 1) {
      output.calls.push_back({.index = calls_ - 1, .name = std::move(progress.name)});
    }
    output.calls.back().arguments += progress.arguments;
  }
  if (!progress.ended && !pending_.is_closed()) return false;
  if (!named_) add_content(std::exchange(withheld_, {}), output);
  place_ = named_ ? Place::kAfterCall : Place::kContent;
  return true;
}

bool OutputParser::read_after_call() {
  pending_.take_space();
  if (pending_.may_become(kCallEnd)) return false;
  if (kCallEnd.starts_with(pending_.view())) pending_.take_all();  // cut short, or complete
  if (pending_.skip(kCallEnd)) return true;
  if (pending_.empty()) return false;
  place_ = answer_start();
  return true;
}

OutputParser::Place OutputParser::answer_start() const {
  return syntax_.tools == ToolFormat::kLlama3 ? Place::kBeforeBareCall : Place::kContent;
}

void OutputParser::begin_call(std::string_view marker) {
  place_ = Place::kCall;
  named_ = false;
  withheld_ += marker;
  reader_ = syntax_.tools == ToolFormat::kQwenXml
                ? xml_call_reader(syntax_.schemas.get(), /*inside_tag=*/marker == kFunctionStart)
                : json_call_reader(/*tagged=*/!marker.empty());
}

void OutputParser::add_content(std::string_view text, ParsedOutput& output) {
  const std::string_view solid = without_trailing_space(text);
  if (!solid.empty()) output.content += std::exchange(withheld_, {}).append(solid);
  withheld_ += text.substr(solid.size());
}

}  // namespace estafet
