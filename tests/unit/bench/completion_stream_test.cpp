#include <gmock/gmock.h>

#include <initializer_list>

#include "bench/load.h"

namespace estafet::bench {
namespace {

using testing::HasSubstr;

constexpr std::string_view kTokenEvent = R"({"choices": [{"text": "a", "finish_reason": null}], "usage": null})";
constexpr std::string_view kClosingEvent = R"({"choices": [{"text": "", "finish_reason": "length"}]})";

// Event number n arrives after n seconds.
RequestTrace trace_of(std::initializer_list<std::string_view> events) {
  CompletionStream stream(0, 1);
  double time = 0;
  for (const std::string_view event : events) stream.feed(http::format_event(event), ++time);
  return stream.finish({.response = {.status = 200}});
}

TEST(CompletionStream, AChunkIsOneTokenButAnEmptyClosingChunkIsNone) {
  const RequestTrace trace = trace_of({kTokenEvent, kTokenEvent, kClosingEvent, "[DONE]"});
  EXPECT_EQ(trace.error, "");
  EXPECT_EQ(trace.output_tokens(), 2);
  EXPECT_EQ(trace.chunks.back().time, 2);
}

TEST(CompletionStream, TheServersCountWinsAndAddsNoGap) {
  const RequestTrace trace =
      trace_of({R"({"choices": [{"text": "abc"}], "usage": {"completion_tokens": 3}})", kTokenEvent, kClosingEvent,
                R"({"choices": [], "usage": {"completion_tokens": 6}})"});
  ASSERT_EQ(trace.chunks.size(), 2);
  EXPECT_EQ(trace.chunks[0].tokens, 3);
  EXPECT_EQ(trace.output_tokens(), 6);
}

// As llama-server streams: a token that ends inside a character has no chunk, and only the last chunk has the counts.
TEST(CompletionStream, AClosingChunkMayBringBothCounts) {
  const RequestTrace trace = trace_of({kTokenEvent, kTokenEvent,
                                       R"({"choices": [{"text": "", "finish_reason": "length"}],)"
                                       R"( "usage": {"completion_tokens": 3, "prompt_tokens": 9}})"});
  EXPECT_EQ(trace.output_tokens(), 3);
  EXPECT_EQ(trace.prompt_tokens, 9);
  EXPECT_EQ(trace.time_per_output_token(), 1);
}

TEST(CompletionStream, ABadStreamIsAFailure) {
  EXPECT_THAT(trace_of({kTokenEvent}).error, HasSubstr("ended before"));
  EXPECT_THAT(trace_of({kTokenEvent, R"({"error": {"message": "lost"}})", "[DONE]"}).error, HasSubstr("lost"));
  EXPECT_THAT(trace_of({"{", kClosingEvent}).error, HasSubstr("not valid JSON"));
  EXPECT_NE(trace_of({R"({"choices": 3})", kClosingEvent}).error, "");
}

}  // namespace
}  // namespace estafet::bench
