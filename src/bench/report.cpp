#include "bench/report.h"

#include <fmt/format.h>

#include "base/json.h"

namespace estafet::bench {
namespace {

constexpr double kGiga = 1e9;
constexpr double kMilli = 1e3;

Json roofline_json(const Roofline& machine) {
  return {{"instruction_set", machine.instruction_set},
          {"threads", machine.threads},
          {"float32_gflops", machine.float32_flops / kGiga},
          {"bfloat16_gflops", machine.bfloat16_flops / kGiga},
          {"int8_gops", machine.int8_ops / kGiga},
          {"int4_gops", machine.int4_ops / kGiga},
          {"read_gb_per_second", machine.read_bytes_per_second / kGiga},
          {"typical_read_gb_per_second", machine.typical_read_bytes_per_second / kGiga}};
}

Json latency_json(const Distribution& latency) {
  return {{"median", latency.median * kMilli}, {"p99", latency.p99 * kMilli}, {"worst", latency.worst * kMilli}};
}

std::string figure_row(std::string_view label, double figure) { return fmt::format("{:28}{:10.2f}\n", label, figure); }

std::string latency_row(std::string_view label, const Distribution& latency) {
  return fmt::format("{:28}{:10.1f}{:10.1f}{:10.1f}\n", label, latency.median * kMilli, latency.p99 * kMilli,
                     latency.worst * kMilli);
}

}  // namespace

Report report_roofline(const Roofline& machine) {
  const auto row = [](std::string_view label, double rate) { return rate > 0 ? figure_row(label, rate / kGiga) : ""; };
  return {fmt::format("Ceilings with {}, {}: {}\n", machine.instruction_set,
                      machine.is_gpu ? "multiprocessors" : "threads", machine.threads) +
              row("float32 GFLOP/s", machine.float32_flops) + row("bfloat16 GFLOP/s", machine.bfloat16_flops) +
              row("int8 GOP/s", machine.int8_ops) + row("int4 GOP/s", machine.int4_ops) +
              row("Memory read GB/s", machine.read_bytes_per_second) +
              row("Typical read GB/s", machine.typical_read_bytes_per_second),
          dump_json(roofline_json(machine))};
}

Report report_load(const LoadSummary& summary, const LatencyGoals& goals) {
  const Json json = {{"completed", summary.completed},
                     {"failed", summary.failed},
                     {"seconds", summary.seconds},
                     {"requests_per_second", summary.requests_per_second},
                     {"prompt_tokens_per_second", summary.prompt_tokens_per_second},
                     {"output_tokens_per_second", summary.output_tokens_per_second},
                     {"good_requests_per_second", summary.good_requests_per_second},
                     {"time_to_first_token_ms", latency_json(summary.time_to_first_token)},
                     {"inter_token_latency_ms", latency_json(summary.inter_token_latency)}};
  return {fmt::format("{} requests completed and {} failed in {:.2f} s\n", summary.completed, summary.failed,
                      summary.seconds) +
              figure_row("Requests/s", summary.requests_per_second) +
              figure_row("Prompt tokens/s", summary.prompt_tokens_per_second) +
              figure_row("Output tokens/s", summary.output_tokens_per_second) +
              figure_row("Goodput, requests/s", summary.good_requests_per_second) +
              fmt::format("  (first token within {:g} ms, then {:g} ms a token)\n\n",
                          goals.time_to_first_token * kMilli, goals.time_per_output_token * kMilli) +
              fmt::format("{:28}{:>10}{:>10}{:>10}\n", "Latency, ms", "median", "p99", "worst") +
              latency_row("Time to first token", summary.time_to_first_token) +
              latency_row("Between tokens", summary.inter_token_latency),
          dump_json(json)};
}

Report report_workloads(const Roofline& machine, std::span<const WorkloadResult> results) {
  std::string table = report_roofline(machine).table;
  table += fmt::format("\n{:28}{:>10}{:>10}{:>10}\n", "Workload", "tokens/s", "ceiling", "share");
  Json rows = Json::array();
  for (const WorkloadResult& result : results) {
    const double median = distribution_of(result.runs).median;
    const double share = median / result.ceiling;
    table += fmt::format("{:28}{:10.1f}{:10.1f}{:9.0f}%\n", result.name, median, result.ceiling, 100 * share);
    rows.push_back({{"name", result.name},
                    {"tokens_per_second", median},
                    {"ceiling", result.ceiling},
                    {"share", share},
                    {"runs", result.runs}});
  }
  return {table, dump_json({{"roofline", roofline_json(machine)}, {"workloads", rows}})};
}

}  // namespace estafet::bench
