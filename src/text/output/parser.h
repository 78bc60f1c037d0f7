#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/output/formats.h"
#include "text/output/pending_text.h"

namespace estafet {

// More of one tool call. Only its first piece has the name.
struct ToolCallPiece {
  int index = 0;
  std::string name;
  std::string arguments;  // JSON text
};

// A stretch of an answer, with at most one piece of each call.
struct ParsedOutput {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallPiece> calls;
};

struct OutputSyntax {
  Reasoning reasoning = Reasoning::kOff;
  ToolFormat tools = ToolFormat::kNone;
  bool parallel_calls = true;  // if not, calls after the first are dropped
  // Each tool's parameter schema, by its name. XML does not say what type a value has.
  std::shared_ptr<const Json> schemas;

  bool is_plain() const { return reasoning == Reasoning::kOff && tools == ToolFormat::kNone; }
};

class CallReader;

// Splits a model's answer into reasoning, content and tool calls as it arrives. What it gives, joined, does not depend
// on how the text was cut. Markup that turns out to be no call is content.
class OutputParser {
 public:
  explicit OutputParser(OutputSyntax syntax);
  OutputParser(OutputParser&&) noexcept;
  OutputParser& operator=(OutputParser&&) noexcept;
  ~OutputParser();

  // Both add to `output`.
  void push(std::string_view text, ParsedOutput& output);
  void finish(ParsedOutput& output);

  int call_count() const { return calls_; }

 private:
  enum class Place : uint8_t { kStart, kReasoning, kAfterReasoning, kBeforeBareCall, kContent, kCall, kAfterCall };

  // Each is false if it has to wait for more text.
  bool advance(ParsedOutput& output);
  bool read_start();
  bool read_reasoning(ParsedOutput& output);
  bool read_before_bare_call();
  bool read_content(ParsedOutput& output);
  bool read_call(ParsedOutput& output);
  bool read_after_call();

  Place answer_start() const;
  void begin_call(std::string_view marker);
  void add_content(std::string_view text, ParsedOutput& output);

  OutputSyntax syntax_;
  Place place_;
  PendingText pending_;
  // Space and markup that are content unless a call or reasoning follows.
  std::string withheld_;
  std::unique_ptr<CallReader> reader_;  // with kCall
  bool named_ = false;                  // the call being read
  int calls_ = 0;
};

}  // namespace estafet
