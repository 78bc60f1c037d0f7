#include <gmock/gmock.h>

#include <chrono>
#include <string>

#include "telemetry/ended_request.h"
#include "telemetry/tracing.h"

namespace estafet::telemetry {
namespace {

using namespace std::chrono_literals;
using enum http::LegKind;

constexpr Time kStart{};

http::LegRecord leg_of(http::LegKind kind, Duration start, Duration answered, const http::Work& work) {
  return {.kind = kind,
          .instance = kind == kPrefill ? "p" : "d",
          .id = "leg",
          .start = kStart + start,
          .answered = kStart + answered,
          .status = 200,
          .streamed = kind == kDecode,
          .work = work};
}

EndedRequest split_request(Duration decode_start, Duration transfer) {
  const http::Work prefill{{.read = 1ms, .queue = 9ms, .prefill = 90ms}, {.prompt = 50, .cached = 16, .output = 1}};
  const http::Work decode{{.transfer = transfer, .prefill = 5ms}, {.prompt = 50, .transferred = 49, .output = 1}};
  return {.record = {.start = kStart,
                     .id = "cmpl-leg",
                     .model = "m",
                     .legs = {leg_of(kPrefill, 0ms, 100ms, prefill), leg_of(kDecode, decode_start, 125ms, decode)},
                     .streamed_tokens = 8},
          .method = "POST",
          .path = "/v1/completions",
          .status = 200,
          .end = kStart + 200ms};
}

TEST(RequestLine, APushedTransferCountsOnlyFromTheEndOfThePrefill) {
  const std::string expected =
      "id=cmpl-leg status=200 route=/v1/completions model=m instances=p,d prompt_tokens=50 cached_tokens=16 "
      "transferred_tokens=49 output_tokens=8 read_ms=1.0 queue_ms=9.0 transfer_ms=20.0 prefill_ms=95.0 decode_ms=75.0 "
      "other_ms=0.0 total_ms=200.0";
  EXPECT_EQ(describe(split_request(100ms, 20ms)), expected);
  EXPECT_EQ(describe(split_request(0ms, 120ms)), expected);
}

TEST(RequestLine, AClientsTextCannotAddAField) {
  const EndedRequest request{.record = {.start = kStart, .id = "a status=200\n\xff\u2028"},
                             .method = "PUT",
                             .path = "/" + std::string(5000, 'x'),
                             .status = 404};
  EXPECT_EQ(describe(request), R"(id="a status=200\n\ufffd\u2028" status=404 method=PUT route=/)" +
                                   std::string(399, 'x') + "... total_ms=0.0");
  EXPECT_EQ(route_label(request.path), "other");
}

TEST(TimingHeader, AnotherServersOrAMalformedOneIsIgnored) {
  const std::string own = http::format_timing_header({{.queue = 1500us}, {.output = 7}});
  EXPECT_EQ(http::parse_timing_header(own).value().phases.queue, 1500us);
  EXPECT_EQ(http::parse_timing_header(own).value().tokens.output, 7);
  for (const char* before : {"read;dur=-1, ", "read;dur=nan, ", "read;dur=1e99, ", "output_tokens;desc=x, "}) {
    EXPECT_FALSE(http::parse_timing_header(before + own)) << before;
  }
  EXPECT_FALSE(http::parse_timing_header("db;dur=53"));
}

TEST(TraceContext, FollowsTheRulesOfW3C) {
  const std::string ids = "-0123456789abcdef0123456789abcdef-fedcba9876543210-";
  const auto read = [](const std::string& value) { return read_trace_context({{"Traceparent", value}}); };
  EXPECT_EQ(read("00" + ids + "01").trace_id, "0123456789abcdef0123456789abcdef");
  EXPECT_EQ(read("00" + ids + "01").span_id, "fedcba9876543210");
  EXPECT_TRUE(read("00" + ids + "0b").sampled);
  EXPECT_FALSE(read("00" + ids + "02").sampled);
  EXPECT_FALSE(read("01" + ids + "01-later").trace_id.empty());
  for (const std::string& bad :
       {"ff" + ids + "01", "00" + ids + "01-later", "00" + ids + "0G", "00" + ids + "1",
        "00-" + std::string(32, '0') + "-fedcba9876543210-01", "00-" + std::string(32, 'A') + "-fedcba9876543210-01"}) {
    EXPECT_EQ(read(bad).trace_id, "") << bad;
  }
}

TEST(TraceContext, TheCallerOrElseTheShareDecidesWhatIsSampled) {
  const http::TraceContext low{.trace_id = std::string(32, '3'), .span_id = "1", .sampled = false};
  EXPECT_FALSE(begin_span(low, {}).sampled);
  EXPECT_TRUE(begin_span(low, {.share = 0.21, .follows_caller = false}).sampled);
  EXPECT_FALSE(begin_span(low, {.share = 0.19, .follows_caller = false}).sampled);
  EXPECT_TRUE(begin_span({}, {}).sampled);
  EXPECT_FALSE(begin_span({}, {.share = 0}).sampled);
}

}  // namespace
}  // namespace estafet::telemetry
