#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/output/formats.h"
#include "text/output/markup.h"
#include "text/output/pending_text.h"

namespace estafet {

// More of one tool call. Only its first piece has the name, and an id if the format has the model choose it.
struct ToolCallPiece {
  int index = 0;
  std::string name;
  std::string id;
  std::string arguments;  // JSON text
};

// A stretch of an answer, with at most one piece of each call.
struct ParsedOutput {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallPiece> calls;
};

struct OutputSyntax {
  const ReasoningFormat* reasoning_format = nullptr;
  Reasoning reasoning = Reasoning::kOff;  // kOff without a format
  const CallFormat* calls = nullptr;
  bool parallel_calls = true;  // if not, calls after the first are dropped
  bool forced = false;         // a grammar writes the calls
  // Each tool's parameter schema, by its name. Most notations do not say what type a value has.
  std::shared_ptr<const Json> schemas;

  bool is_plain() const { return reasoning_format == nullptr && calls == nullptr; }
};

class CallReader;

// Splits a model's answer into reasoning, content and tool calls as it arrives. What it gives, joined, does not depend
// on how the text was cut. Markup that turns out to be no call is text.
class OutputParser {
 public:
  explicit OutputParser(OutputSyntax syntax);
  OutputParser(OutputParser&&) noexcept;
  OutputParser& operator=(OutputParser&&) noexcept;
  ~OutputParser();

  // All three add to `output`.
  void push(std::string_view text, ParsedOutput& output);
  void finish(ParsedOutput& output);
  // Reads only what comes before the answer, and returns the rest for the caller to push.
  std::string push_reasoning(std::string_view text, ParsedOutput& output);

  bool is_reasoning() const { return reasoning_; }
  int call_count() const { return calls_; }

 private:
  enum class Place : uint8_t { kMessageStart, kText, kAmongCalls, kCall };
  enum class Role : uint8_t { kReasoningStart, kFrame, kOpen, kHead };

  struct Marker {
    std::string_view markup;
    Role role;
  };

  // Each is false if it has to wait for more text.
  bool advance(ParsedOutput& output);
  bool read_message_start();
  bool read_text(ParsedOutput& output);
  bool read_among_calls(ParsedOutput& output);
  bool read_call(ParsedOutput& output);

  MarkupMatch match(std::string_view markup) const;
  void follow(const Marker& marker, const MarkupMatch& found);
  void begin_call(const MarkupMatch& head);
  void leave_calls(ParsedOutput& output);
  void add_text(std::string_view text, ParsedOutput& output);

  OutputSyntax syntax_;
  std::vector<Marker> first_markers_;  // that count at the start of a message
  std::vector<Marker> reasoning_markers_;
  std::vector<Marker> content_markers_;
  std::string marker_bytes_;  // the first byte of each marker in those two lists

  Place place_ = Place::kMessageStart;
  bool reasoning_ = false;
  bool may_reason_ = false;
  bool answering_ = false;
  bool drops_space_ = false;  // at the start of a message
  PendingText pending_;
  // Space and markup that are text unless a call or reasoning follows.
  std::string withheld_;

  bool tagged_ = false;  // a tag opened these calls
  bool called_ = false;  // a call has been read since they were opened
  std::unique_ptr<CallReader> reader_;
  std::string call_id_;
  bool named_ = false;  // the call being read has given its name
  int calls_ = 0;
};

}  // namespace estafet
