#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cpu/roofline.h"
#include "bench/statistics.h"
#include "bench/workloads.h"

namespace estafet::bench {

// The same results for a reader and for a program.
struct Report {
  std::string table;
  std::string json;
};

struct WorkloadResult {
  std::string_view name;
  // Tokens a second, of each run.
  std::vector<double> runs;
  double ceiling = 0;
};

// The workloads on one server, with the machine's ceilings from before and after it ran.
struct WorkloadSeries {
  Roofline machine;
  std::array<double, 2> typical_reads{};  // bytes a second
  std::vector<WorkloadResult> results;
};

Report report_roofline(const Roofline& machine);
Report report_load(const LoadSummary& summary, const LatencyGoals& goals);
// Shows the median of each workload's runs.
Report report_workloads(const WorkloadSeries& series);
// The same workloads with several numbers of threads, each measured against the first.
Report report_scaling(std::span<const WorkloadSeries> counts);
Report report_comparisons(std::span<const Target> servers, std::span<const Comparison> comparisons);

}  // namespace estafet::bench
