#pragma once

#include <algorithm>
#include <vector>

#include "engine/request.h"
#include "engine/simulator/hashing_model.h"

namespace estafet {

// What a request should give, worked out with no engine and no cache.
struct SoloRun {
  SoloRun(const Request& request, const HashingLayers& layers) : choices(request.choices) {
    HashingModel::Solo after_prompt(layers);
    std::vector<float> first_logits;
    std::vector<int> embeddings(request.prompt.size());
    for (const PromptImage& image : request.images) {
      for (int index = 0; index < image.tokens.size(); ++index) {
        embeddings[image.tokens.begin + index] = HashingModel::embedding_of(*image.picture, index);
      }
    }
    for (int position = 0; const TokenId token : request.prompt) {
      if (request.prompt_logprobs && !first_logits.empty()) {
        prompt_scores.push_back(score_token(first_logits, token, *request.prompt_logprobs));
      }
      first_logits = after_prompt.feed(token, embeddings[position++]);
    }
    for (int choice = 0; choice < request.choices; ++choice) {
      HashingModel::Solo model = after_prompt;
      std::vector<TokenId> tokens = request.prompt;
      std::vector<float> logits = first_logits;
      while (count_of(choices[choice]) < request.max_tokens) {
        const auto output = std::span(tokens).subspan(request.prompt.size());
        const TokenMask mask =
            request.constraints.empty() ? TokenMask() : request.constraints[choice]->next_tokens(output);
        const Sample sample = sample_token(logits, request.sampling, {tokens, count_of(request.prompt), choice, mask});
        choices[choice].push_back(*sample.score);
        if (std::ranges::count(request.stop_tokens, sample.token) > 0) break;
        tokens.push_back(sample.token);
        logits = model.feed(sample.token);
      }
    }
  }

  std::vector<TokenScore> prompt_scores;
  std::vector<std::vector<TokenScore>> choices;
};

}  // namespace estafet
