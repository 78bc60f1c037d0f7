#include "api/metrics.h"

#include <gmock/gmock.h>

#include <vector>

namespace estafet {
namespace {

TEST(Metrics, EachRankHasItsOwnEngineLabel) {
  Metrics metrics({.model_name = "m", .max_model_len = 64, .ranks = 2});
  metrics.rank(1).count(EngineCounter::kGenerationTokens, 5);
  metrics.on_prompt_finished(1, 3, 5);
  const std::string text = metrics.render(std::vector<EngineStatus>{{.running = 7}, {}});
  for (const char* line : {R"(vllm:generation_tokens_total{engine="0",model_name="m"} 0)",
                           R"(vllm:generation_tokens_total{engine="1",model_name="m"} 5)",
                           R"(vllm:request_params_n_sum{engine="1",model_name="m"} 3)",
                           R"(vllm:num_requests_running{engine="0",model_name="m"} 7)",
                           R"(vllm:num_requests_running{engine="1",model_name="m"} 0)"}) {
    EXPECT_THAT(text, testing::HasSubstr(line));
  }
}

}  // namespace
}  // namespace estafet
