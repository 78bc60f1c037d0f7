#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "api/request/generation_request.h"
#include "engine/request.h"
#include "sampling/sampler.h"
#include "text/detokenizer.h"
#include "text/output/parser.h"
#include "text/stop_matcher.h"

namespace estafet::api {

struct OutputToken {
  Sample sample;
  int text_offset = 0;  // in characters, from the start of the choice's text
};

// A stretch of one choice's output: a stream's chunk, or all of it.
struct ChoiceDelta {
  int index = 0;
  bool opens = false;  // nothing of this choice came before
  // With `opens`, if they were asked for: the scores of prompt tokens 1 to N-1.
  std::shared_ptr<const std::vector<TokenScore>> prompt_scores;
  std::vector<OutputToken> tokens;
  std::string text;  // without the reasoning and the calls
  std::string reasoning;
  std::vector<ToolCallPiece> calls;
  bool has_called = false;   // here or earlier
  int generated = 0;         // tokens of the choice so far, these included
  int reasoning_tokens = 0;  // of those
  FinishReason finish = FinishReason::kNone;
  std::variant<std::monostate, std::string, TokenId> stop_reason;
};

// For the text of one choice. The model must have a tokenizer.
Detokenizer detokenizer_for(const GenerationRequest& request, int index);

// Turns one choice's tokens into text and decides where it ends. Both depend on the tokens alone, never on how far the
// engine has run ahead, so another instance can take over from any token. The request must outlive it.
class Choice {
 public:
  // Replays the choice's resumed tokens, and refuses them if they go on past its end.
  Choice(const GenerationRequest& request, int index);

  // Ignored once the choice has finished.
  void push(Sample sample);
  void finish(FinishReason reason);

  bool finished() const { return finished_; }
  int generated() const { return delta_.generated; }
  int reasoning_tokens() const { return delta_.reasoning_tokens; }

  // What has happened since the last call.
  ChoiceDelta take();

 private:
  void append_text(std::string_view piece, bool last);
  void take_parsed();

  const GenerationRequest* request_;
  std::optional<Detokenizer> detokenizer_;
  StopMatcher stop_matcher_;
  std::optional<OutputParser> parser_;
  ParsedOutput parsed_;  // since the last delta
  int characters_;
  bool finished_ = false;
  ChoiceDelta delta_;
};

}  // namespace estafet::api
