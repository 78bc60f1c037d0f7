#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cpu/roofline.h"
#include "bench/statistics.h"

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

Report report_roofline(const Roofline& machine);
Report report_load(const LoadSummary& summary, const LatencyGoals& goals);
// Shows the median of each workload's runs.
Report report_workloads(const Roofline& machine, std::span<const WorkloadResult> results);

}  // namespace estafet::bench
