#include "api/reply/choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "api/request/fields.h"
#include "base/utf8.h"

namespace estafet::api {

Detokenizer detokenizer_for(const GenerationRequest& request, int index) {
  const ServedModel& model = *request.model;
  std::vector<TokenId> kept;
  if (request.syntax.reasoning_format != nullptr) kept = model.reasoning_markers;
  if (request.syntax.calls != nullptr || request.grammar) kept = model.special_markers;
  return {*model.tokenizer, request.prompt_of(index).tokens, request.stop.skip_special_tokens, std::move(kept)};
}

Choice::Choice(const GenerationRequest& request, int index)
    : request_(&request),
      stop_matcher_(request.stop.strings, request.stop.include_in_text),
      characters_(static_cast<int>(count_characters(request.prompt_of(index).echo))),
      delta_{.index = index, .opens = true} {
  if (!request.syntax.is_plain()) parser_.emplace(request.syntax);
  if (request.model->tokenizer) detokenizer_ = detokenizer_for(request, index);
  if (request.resumed.empty() || !request.resumed[index]) return;
  for (const TokenId token : *request.resumed[index]) {
    if (finished_) refuse("estafet_resume", fmt::format("has tokens past the end of choice {}", index));
    push({.token = token});
  }
  take();
}

void Choice::push(Sample sample) {
  if (finished_) return;
  const StopRules& stop = request_->stop;
  const TokenId token = sample.token;
  delta_.tokens.push_back({.sample = std::move(sample), .text_offset = characters_});
  ++delta_.generated;

  const bool is_stop_token = std::ranges::binary_search(stop.tokens, token);
  const bool was_reasoning = parser_ && parser_->is_reasoning();
  if (detokenizer_ && (!is_stop_token || stop.include_in_text)) append_text(detokenizer_->push(token), false);
  if (was_reasoning && parser_->is_reasoning() && !is_stop_token) ++delta_.reasoning_tokens;
  if (finished_) return;
  if (is_stop_token) {
    if (std::ranges::binary_search(stop.requested_tokens, token)) delta_.stop_reason = token;
    finish(FinishReason::kStop);
  } else if (delta_.generated >= request_->prompt_of(delta_.index).max_tokens) {
    finish(FinishReason::kLength);
  }
}

void Choice::finish(FinishReason reason) {
  if (finished_) return;
  finished_ = true;
  delta_.finish = reason;
  if (detokenizer_) append_text(detokenizer_->finish(), true);
}

ChoiceDelta Choice::take() {
  if (parser_) take_parsed();
  ChoiceDelta next{.index = delta_.index,
                   .generated = delta_.generated,
                   .reasoning_tokens = delta_.reasoning_tokens,
                   .finish = delta_.finish,
                   .stop_reason = delta_.stop_reason};
  return std::exchange(delta_, std::move(next));
}

void Choice::take_parsed() {
  if (finished_) parser_->finish(parsed_);
  ParsedOutput output = std::exchange(parsed_, {});
  delta_.text = std::move(output.content);
  if (request_->reply.reasoning) delta_.reasoning = std::move(output.reasoning);
  delta_.calls = std::move(output.calls);
  delta_.has_called = parser_->call_count() > 0;
}

void Choice::append_text(std::string_view piece, bool last) {
  characters_ += static_cast<int>(count_characters(piece));
  // Stop strings apply to the answer, and not to the reasoning before it.
  std::string text = parser_ ? parser_->push_reasoning(piece, parsed_) : std::string(piece);
  text = stop_matcher_.push(text, /*armed=*/delta_.generated > request_->sampling.min_tokens);
  if (stop_matcher_.stopped()) {
    finished_ = true;
    delta_.finish = FinishReason::kStop;
    delta_.stop_reason = stop_matcher_.matched_stop();
  } else if (last) {
    text += stop_matcher_.finish();
  }
  if (parser_) {
    parser_->push(text, parsed_);
  } else {
    delta_.text += text;
  }
}

}  // namespace estafet::api
