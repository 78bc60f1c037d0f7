#include "cli/front/status_log.h"

#include <utility>

#include "base/log.h"
#include "cli/flags/text_parsing.h"
#include "http/handler.h"

namespace estafet {
namespace {

using ColumnKind = StatusColumn::Kind;

double read_column(const StatusColumn& column, const std::vector<std::string>& lines) {
  double sum = 0;
  int samples = 0;
  for (const std::string_view line : lines) {
    if (line.substr(0, line.find_first_of("{ ")) != column.metric) continue;
    sum += parse_number(line.substr(line.rfind(' ') + 1)).value_or(0);
    ++samples;
  }
  return column.kind == ColumnKind::kPercent && samples > 0 ? 100 * sum / samples : sum;
}

std::string format_column(const StatusColumn& column, double value, double growth, double seconds) {
  if (column.kind == ColumnKind::kPercent) return fmt::format("{:.1f}% {}", value, column.label);
  if (column.kind == ColumnKind::kRate) return fmt::format("{:.1f} {}/s", growth / seconds, column.label);
  return fmt::format("{:.0f} {}", column.kind == ColumnKind::kCount ? value : growth, column.label);
}

}  // namespace

std::span<const StatusColumn> instance_status() {
  using enum ColumnKind;
  static constexpr StatusColumn kColumns[] = {
      {"vllm:prompt_tokens_total", kRate, "prompt tokens"},
      {"vllm:generation_tokens_total", kRate, "generated tokens"},
      {"vllm:num_requests_running", kCount, "running"},
      {"vllm:num_requests_waiting", kCount, "waiting"},
      {"vllm:kv_cache_usage_perc", kPercent, "of the cache held"},
      {"vllm:prefix_cache_hits_total", kIncrease, "tokens reused"},
      {"vllm:external_prefix_cache_hits_total", kIncrease, "tokens received"},
      {"vllm:num_preemptions_total", kIncrease, "preempted"},
  };
  return kColumns;
}

std::span<const StatusColumn> router_status() {
  using enum ColumnKind;
  static constexpr StatusColumn kColumns[] = {
      {"estafet_router_requests_total", kRate, "requests"},
      {"estafet_router_requests_running", kCount, "running"},
      {"estafet_router_split_legs_total", kIncrease, "split"},
      {"estafet_router_retries_total", kIncrease, "retried"},
      {"estafet_router_failed_requests_total", kIncrease, "failed"},
  };
  return kColumns;
}

StatusLog::StatusLog(http::EventLoop& loop, http::Handler routes, std::span<const StatusColumn> columns,
                     std::string name, Duration interval)
    : routes_(std::move(routes)),
      columns_(columns),
      name_(std::move(name)),
      interval_(interval),
      last_values_(columns.size()),
      timer_(loop) {
  timer_.start(interval_, [this] { write_line(); });
}

std::vector<double> StatusLog::read_columns() const {
  const http::Response metrics = http::ask_handler(routes_, {.path = "/metrics", .query = "instances=false"});
  const std::vector<std::string> lines = split(metrics.body, '\n');
  std::vector<double> values;
  values.reserve(columns_.size());
  for (const StatusColumn& column : columns_) values.push_back(read_column(column, lines));
  return values;
}

void StatusLog::write_line() {
  std::vector<double> values = read_columns();
  const Time now = Clock::now();
  const double seconds = to_seconds(now - std::exchange(last_time_, now));
  std::string line;
  bool idle = true;
  for (size_t index = 0; index < columns_.size(); ++index) {
    const StatusColumn& column = columns_[index];
    const double growth = values[index] - last_values_[index];
    const bool is_counter = column.kind == ColumnKind::kRate || column.kind == ColumnKind::kIncrease;
    idle = idle && (is_counter ? growth : values[index]) == 0;
    line += (index == 0 ? "" : ", ") + format_column(column, values[index], growth, seconds);
  }
  if (!idle || !was_idle_) log_info("Status of {}: {}", name_, line);
  was_idle_ = idle;
  last_values_ = std::move(values);
  timer_.start(interval_, [this] { write_line(); });
}

}  // namespace estafet
