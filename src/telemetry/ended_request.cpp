#include "telemetry/ended_request.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <span>
#include <vector>

#include "base/json.h"
#include "http/api_routes.h"

namespace estafet::telemetry {
namespace {

using http::LegKind;
using http::LegRecord;

const LegRecord* find_prefill_leg(const http::RequestRecord& record, const LegRecord& decode) {
  const auto found = std::ranges::find_if(record.legs, [&](const LegRecord& leg) {
    return leg.kind == LegKind::kPrefill && leg.id == decode.id && leg.work;
  });
  return decode.kind == LegKind::kDecode && found != record.legs.end() ? &*found : nullptr;
}

// Where KV is pushed, the decode leg starts with the prefill leg, and waits for as long as that runs.
void leave_out_overlap(const LegRecord& prefill, const LegRecord& decode, http::Phases& phases) {
  const Time first_step = *decode.answered - phases.decode - phases.prefill;
  Duration left = std::max(first_step - *prefill.answered, Duration{});
  for (Duration* phase : {&phases.transfer, &phases.queue, &phases.read}) {
    *phase = std::min(*phase, left);
    left -= *phase;
  }
}

class LogFields {
 public:
  void add_text(std::string_view name, std::string_view value) {
    constexpr size_t kMostBytes = 400;
    if (value.empty()) return;
    const auto is_plain = [](unsigned char byte) {
      return std::isalnum(byte) != 0 ||
             std::string_view("-_./:,@+").find(static_cast<char>(byte)) != std::string_view::npos;
    };
    const std::string shown = std::string(value.substr(0, kMostBytes)) + (value.size() > kMostBytes ? "..." : "");
    add(name, std::ranges::all_of(shown, is_plain)
                  ? shown
                  : Json(shown).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
  }

  void add_time(std::string_view name, Duration time) {
    add(fmt::format("{}_ms", name), fmt::format("{:.1f}", 1000 * to_seconds(time)));
  }

  void add(std::string_view name, const auto& value) {
    fmt::format_to(std::back_inserter(text_), "{}{}={}", text_.empty() ? "" : " ", name, value);
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// The ids that a client or an instance knows the request by, unless its own id spells them.
void add_other_ids(const EndedRequest& request, LogFields& fields) {
  const http::RequestRecord& record = request.record;
  const auto is_new = [&](const std::string& id) { return record.id.find(id) == std::string::npos; };
  if (is_new(request.header_id)) fields.add_text("header_id", request.header_id);
  std::vector<std::string> leg_ids;
  for (const LegRecord& leg : record.legs) {
    if (is_new(leg.id) && (leg_ids.empty() || leg_ids.back() != leg.id)) leg_ids.push_back(leg.id);
  }
  fields.add_text("leg_ids", fmt::to_string(fmt::join(leg_ids, ",")));
  fields.add_text("trace", record.trace.trace_id);
}

}  // namespace

std::optional<Duration> EndedRequest::time_to_first_token() const {
  const std::optional<http::Work> work = work_of(record, end);
  if (!work || work->tokens.output == 0) return std::nullopt;
  return first_event ? *first_event - record.start : std::max(total() - work->phases.decode, Duration{});
}

std::string_view route_label(std::string_view path) {
  static constexpr std::string_view kTokenPaths[] = {"/v1/messages/count_tokens", "/tokenize", "/detokenize"};
  using Paths = std::span<const std::string_view>;
  if (path.ends_with('/')) path.remove_suffix(1);
  for (const Paths paths : {Paths(http::kGenerationPaths), Paths(http::kPoolingPaths), Paths(kTokenPaths)}) {
    if (const auto found = std::ranges::find(paths, path); found != paths.end()) return *found;
  }
  return "other";
}

std::optional<http::Work> work_of(const http::RequestRecord& record, Time now) {
  std::optional<http::Work> total = record.work;
  for (const LegRecord& leg : record.legs) {
    if (!leg.work) continue;
    http::Work work = *leg.work;
    if (const LegRecord* prefill = find_prefill_leg(record, leg)) {
      leave_out_overlap(*prefill, leg, work.phases);
      // What the decode instance had cached does not spare the prefill instance any work.
      work.tokens.cached = prefill->work->tokens.cached;
    }
    if (leg.streamed) work.phases.decode += leg.end.value_or(now) - *leg.answered;
    if (leg.streamed || leg.kind == LegKind::kPrefill) work.tokens.output = record.streamed_tokens;
    if (total) {
      for (const auto& [name, phase] : http::kPhaseNames) work.phases.*phase += total->phases.*phase;
    }
    total = work;
  }
  return total;
}

std::string describe(const EndedRequest& request) {
  const http::RequestRecord& record = request.record;
  LogFields fields;
  fields.add_text("id", record.id);
  fields.add("status", request.status);
  fields.add_text("method", request.method == "POST" ? "" : request.method);
  fields.add_text("route", request.path);
  fields.add_text("model", record.model);
  std::vector<std::string_view> instances;
  instances.reserve(record.legs.size());
  for (const LegRecord& leg : record.legs) instances.emplace_back(leg.instance);
  fields.add_text("instances", fmt::to_string(fmt::join(instances, ",")));
  if (const std::optional<http::Work> work = work_of(record, request.end)) {
    for (const auto& [name, count] : http::kTokenCountNames) fields.add(name, work->tokens.*count);
    for (const auto& [name, phase] : http::kPhaseNames) fields.add_time(name, work->phases.*phase);
    fields.add_time("other", std::max(request.total() - work->phases.sum(), Duration{}));
  }
  fields.add_time("total", request.total());
  fields.add_text("client", request.peer);
  add_other_ids(request, fields);
  fields.add_text("field", request.error_field);
  fields.add_text("error", request.error);
  return fields.text();
}

}  // namespace estafet::telemetry
