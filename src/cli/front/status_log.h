#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "http/server.h"

namespace estafet {

struct StatusColumn {
  enum class Kind : uint8_t {
    kCount,     // a gauge's sum
    kPercent,   // the mean of a gauge from 0 to 1
    kRate,      // a counter's growth a second
    kIncrease,  // a counter's growth since the last line
  };

  std::string_view metric;
  Kind kind;
  std::string_view label;
};

std::span<const StatusColumn> instance_status();
std::span<const StatusColumn> router_status();

// Logs one line an interval, unless it would repeat that nothing happens. The figures are those of /metrics.
class StatusLog {
 public:
  StatusLog(http::EventLoop& loop, http::Handler routes, std::span<const StatusColumn> columns, std::string name,
            Duration interval);

 private:
  std::vector<double> read_columns() const;
  void write_line();

  http::Handler routes_;
  std::span<const StatusColumn> columns_;
  std::string name_;
  Duration interval_;
  std::vector<double> last_values_;
  Time last_time_ = Clock::now();
  bool was_idle_ = true;
  http::Timer timer_;
};

}  // namespace estafet
