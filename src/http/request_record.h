#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/types.h"

// What is known about a request when it ends. Its log line, its metrics and its trace are all made from this.
namespace estafet::http {

// Where an instance's time went, in this order.
struct Phases {
  Duration read{};  // parsing, rendering, tokenizing, and compiling a grammar
  Duration queue{};
  Duration transfer{};  // of KV, from a peer or from a tier
  Duration prefill{};
  Duration decode{};

  Duration sum() const { return read + queue + transfer + prefill + decode; }
};

struct TokenCounts {
  int64_t prompt = 0;
  int64_t cached = 0;       // of the prompt, found in the prefix cache
  int64_t transferred = 0;  // of the prompt, received from a peer or from a tier
  int64_t output = 0;
};

// The names that headers, log lines, labels and spans all use.
inline constexpr std::array<std::pair<const char*, Duration Phases::*>, 5> kPhaseNames{{{"read", &Phases::read},
                                                                                        {"queue", &Phases::queue},
                                                                                        {"transfer", &Phases::transfer},
                                                                                        {"prefill", &Phases::prefill},
                                                                                        {"decode", &Phases::decode}}};
inline constexpr std::array<std::pair<const char*, int64_t TokenCounts::*>, 4> kTokenCountNames{
    {{"prompt_tokens", &TokenCounts::prompt},
     {"cached_tokens", &TokenCounts::cached},
     {"transferred_tokens", &TokenCounts::transferred},
     {"output_tokens", &TokenCounts::output}}};

// What one instance did for a request.
struct Work {
  Phases phases;
  TokenCounts tokens;
};

// An instance reports its work so far in this header of its reply. A stream's head leaves with its first token.
inline constexpr const char* kTimingHeader = "Server-Timing";
std::string format_timing_header(const Work& work);
// Empty if the header is not one of ours.
std::optional<Work> parse_timing_header(std::string_view value);

// A place in a trace, with ids in lower-case hex, as in W3C Trace Context.
struct TraceContext {
  std::string trace_id;  // empty outside a trace
  std::string span_id;
  bool sampled = true;
  std::string state;  // tracestate, which is passed on unread
};

enum class LegKind : uint8_t { kPrefill, kDecode, kOther };

// One call that a router made for the request.
struct LegRecord {
  LegKind kind = LegKind::kOther;
  std::string instance;
  std::string id;  // the X-Request-Id that it was sent with
  std::string span_id;
  Time start;
  std::optional<Time> answered;  // when the reply's head came
  std::optional<Time> end;
  int status = 0;
  bool streamed = false;
  std::string failure;  // why it has no whole reply
  std::optional<Work> work;
};

// Those that vLLM's spans show.
struct GenerationSettings {
  int max_tokens = 0;
  int choices = 1;
  float temperature = 1;
  float top_p = 1;
};

struct RequestRecord {
  Time start = Clock::now();
  // The id and the model that the reply itself names replace these.
  std::string id;
  std::string model;  // only ever one that is served, since it becomes a label
  // Of the error that ended a stream, whose head had said 200.
  int stream_error = 0;

  // On an instance.
  std::optional<Work> work;
  std::optional<GenerationSettings> settings;

  // On a router.
  std::vector<LegRecord> legs;
  int64_t streamed_tokens = 0;

  // The parent of whatever is done for the request elsewhere.
  TraceContext trace;
  // Whether this process exports spans, and so may name its own as parents.
  bool exports_spans = false;
};

using RecordPtr = std::shared_ptr<RequestRecord>;

}  // namespace estafet::http
