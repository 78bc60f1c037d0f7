#include "bench/report.h"

#include <fmt/format.h>

#include <algorithm>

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

double median_of(const std::vector<double>& samples) { return distribution_of(samples).median; }
double share_of(const WorkloadResult& result) { return median_of(result.runs) / result.ceiling; }

Json series_json(const WorkloadSeries& series) {
  Json rows = Json::array();
  for (const WorkloadResult& result : series.results) {
    rows.push_back({{"name", result.name},
                    {"tokens_per_second", median_of(result.runs)},
                    {"ceiling", result.ceiling},
                    {"share", share_of(result)},
                    {"runs", result.runs}});
  }
  Json machine = roofline_json(series.machine);
  machine["typical_read_gb_per_second_before"] = series.typical_reads[0] / kGiga;
  machine["typical_read_gb_per_second_after"] = series.typical_reads[1] / kGiga;
  return {{"roofline", machine}, {"workloads", rows}};
}

std::string ceilings_table(const WorkloadSeries& series) {
  return report_roofline(series.machine).table + fmt::format("  ({:.2f} before, and {:.2f} after)\n\n",
                                                             series.typical_reads[0] / kGiga,
                                                             series.typical_reads[1] / kGiga);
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

Report report_workloads(const WorkloadSeries& series) {
  std::string table = ceilings_table(series);
  table += fmt::format("{:28}{:>10}{:>10}{:>10}\n", "Workload", "tokens/s", "ceiling", "share");
  for (const WorkloadResult& result : series.results) {
    table += fmt::format("{:28}{:10.1f}{:10.1f}{:9.0f}%\n", result.name, median_of(result.runs), result.ceiling,
                         100 * share_of(result));
  }
  return {table, dump_json(series_json(series))};
}

Report report_scaling(std::span<const WorkloadSeries> counts) {
  std::string table;
  Json all = Json::array();
  for (const WorkloadSeries& series : counts) {
    table += ceilings_table(series);
    all.push_back(series_json(series));
  }
  table += fmt::format("{:20}{:>8}{:>10}{:>10}{:>10}{:>10}{:>12}{:>12}\n", "Workload", "threads", "tokens/s", "ceiling",
                       "share", "speed-up", "per thread", "efficiency");
  for (size_t workload = 0; workload < counts.front().results.size(); ++workload) {
    const WorkloadResult& first = counts.front().results[workload];
    for (size_t count = 0; count < counts.size(); ++count) {
      const WorkloadResult& result = counts[count].results[workload];
      const int threads = counts[count].machine.threads;
      const double speed_up = median_of(result.runs) / median_of(first.runs);
      const double per_thread = speed_up * counts.front().machine.threads / threads;
      const double efficiency = share_of(result) / share_of(first);
      table += fmt::format("{:20}{:8}{:10.1f}{:10.1f}{:9.0f}%{:10.2f}{:11.0f}%{:11.0f}%\n", result.name, threads,
                           median_of(result.runs), result.ceiling, 100 * share_of(result), speed_up, 100 * per_thread,
                           100 * efficiency);
      all[count]["workloads"][workload].update(
          Json{{"speed_up", speed_up}, {"per_thread", per_thread}, {"efficiency", efficiency}});
    }
  }
  table += "\nPer thread is the speed-up over the growth in threads, and efficiency over the growth of the ceiling.\n";
  return {table, dump_json({{"scaling", all}})};
}

Report report_comparisons(std::span<const Target> servers, std::span<const Comparison> comparisons) {
  std::string table = fmt::format("{:10}{:>10}{:>8}{:>16}  {}\n", "Workload", "tokens/s", "ratio", "range", "Server");
  Json workloads = Json::array();
  for (const Comparison& comparison : comparisons) {
    Json rows = Json::array();
    for (size_t server = 0; server < servers.size(); ++server) {
      const std::string url = servers[server].url.to_string();
      const double speed = median_of(comparison.runs[server]);
      const std::vector<double> ratios = comparison.ratios(server);
      const auto [least, most] = std::ranges::minmax(ratios);
      const std::string range = server > 0 ? fmt::format("{:.2f} to {:.2f}", least, most) : "";
      table +=
          fmt::format("{:10}{:10.1f}{:8.2f}{:>16}  {}\n", comparison.workload, speed, median_of(ratios), range, url);
      rows.push_back({{"url", url},
                      {"model", servers[server].model},
                      {"tokens_per_second", speed},
                      {"ratio", median_of(ratios)},
                      {"least_ratio", least},
                      {"most_ratio", most},
                      {"runs", comparison.runs[server]}});
    }
    workloads.push_back({{"name", comparison.workload}, {"servers", rows}});
  }
  table += "\nA ratio is the median, over the rounds, of a server's speed over the first's.\n";
  return {table, dump_json({{"workloads", workloads}})};
}

}  // namespace estafet::bench
