#include "api/reply/logprobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "api/reply/written_list.h"
#include "base/json.h"
#include "base/utf8.h"

namespace estafet::api {
namespace {

// JSON has no infinity. Widening to double is exact, and doubles are printed so that they round-trip.
double printable(float logprob) {
  constexpr double kLowest = -9999;
  return logprob > kLowest ? logprob : kLowest;
}

std::string token_text(const GenerationRequest& request, TokenId token) {
  if (request.reply.tokens_as_ids) return fmt::format("token_id:{}", token);
  return to_valid_utf8(request.model->tokenizer->token_bytes(token));
}

// The `count` likeliest tokens, and then the chosen one if it is not among them.
std::vector<RankedToken> likeliest_and_chosen(const TokenScore& score, int count) {
  std::vector<RankedToken> tokens(score.top.begin(), score.top.begin() + std::min(count, count_of(score.top)));
  if (std::ranges::find(tokens, score.chosen.token, &RankedToken::token) == tokens.end()) {
    tokens.push_back(score.chosen);
  }
  return tokens;
}

// For a key that is known to be new. Json's own insertion would compare it with every other.
void append_member(Json& object, std::string key, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value));
}

// The score of the prompt's token at `position`. The first token has none.
const TokenScore* prompt_score_at(const ChoiceDelta& delta, size_t position) {
  if (!delta.prompt_scores || position == 0 || position > delta.prompt_scores->size()) return nullptr;
  return &(*delta.prompt_scores)[position - 1];
}

class LogprobColumns {
 public:
  explicit LogprobColumns(const GenerationRequest& request) : request_(request) {}

  void add(TokenId token, const TokenScore* score, int text_offset) {
    offsets_.push_back(text_offset);
    tokens_.push_back(token_text(request_, token));
    logprobs_.push_back(score != nullptr ? Json(printable(score->chosen.logprob)) : Json());
    alternatives_.push_back(score != nullptr ? by_text(*score) : Json());
  }

  Json take() {
    return {{"text_offset", offsets_.take()},
            {"token_logprobs", logprobs_.take()},
            {"tokens", tokens_.take()},
            {"top_logprobs", alternatives_.take()}};
  }

 private:
  // Parts of characters all read as U+FFFD; of tokens with one text, the likeliest is kept.
  Json by_text(const TokenScore& score) const {
    Json object = Json::object();
    std::unordered_set<std::string> seen;
    for (const RankedToken& ranked : likeliest_and_chosen(score, *request_.sampling.logprobs)) {
      std::string text = token_text(request_, ranked.token);
      if (seen.insert(text).second) append_member(object, std::move(text), printable(ranked.logprob));
    }
    return object;
  }

  const GenerationRequest& request_;
  WrittenList offsets_;
  WrittenList logprobs_;
  WrittenList tokens_;
  WrittenList alternatives_;
};

Json chat_entry(const GenerationRequest& request, const RankedToken& ranked) {
  const std::string_view bytes = request.model->tokenizer->token_bytes(ranked.token);
  return {{"token", token_text(request, ranked.token)},
          {"logprob", printable(ranked.logprob)},
          {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
}

Json scores_by_id(const GenerationRequest& request, const TokenScore& score) {
  Json object = Json::object();
  for (const RankedToken& ranked : likeliest_and_chosen(score, *request.reply.prompt_logprobs)) {
    append_member(object, std::to_string(ranked.token),
                  {{"logprob", printable(ranked.logprob)},
                   {"rank", ranked.rank},
                   {"decoded_token", token_text(request, ranked.token)}});
  }
  return object;
}

}  // namespace

Json completion_logprobs(const GenerationRequest& request, const ChoiceDelta& delta) {
  if (!request.sampling.logprobs) return nullptr;
  LogprobColumns columns(request);
  if (delta.opens && request.reply.echo) {
    const Prompt& prompt = request.prompt_of(delta.index);
    for (size_t position = 0; position < prompt.tokens.size(); ++position) {
      columns.add(prompt.tokens[position], prompt_score_at(delta, position), prompt.echo_offsets[position]);
    }
  }
  for (const auto& [sample, text_offset] : delta.tokens) columns.add(sample.token, &sample.score.value(), text_offset);
  return columns.take();
}

Json chat_logprobs(const GenerationRequest& request, const ChoiceDelta& delta) {
  if (!request.sampling.logprobs) return nullptr;
  WrittenList content;
  for (const OutputToken& token : delta.tokens) {
    const TokenScore& score = token.sample.score.value();
    Json alternatives = Json::array();
    for (const RankedToken& ranked : score.top) alternatives.push_back(chat_entry(request, ranked));
    Json entry = chat_entry(request, score.chosen);
    entry["top_logprobs"] = std::move(alternatives);
    content.push_back(entry);
  }
  return {{"content", content.take()}};
}

Json prompt_logprobs(const GenerationRequest& request, const ChoiceDelta& delta) {
  if (!request.reply.prompt_logprobs) return nullptr;
  WrittenList positions;
  for (size_t position = 0; position < request.prompt_of(delta.index).tokens.size(); ++position) {
    const TokenScore* score = prompt_score_at(delta, position);
    positions.push_back(score != nullptr ? scores_by_id(request, *score) : Json());
  }
  return positions.take();
}

}  // namespace estafet::api
