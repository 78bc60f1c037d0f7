#pragma once

#include <memory>
#include <string>

#include "telemetry/ended_request.h"

namespace estafet::telemetry {

// Counts requests by how they ended. A router also gets their latencies, which an instance's engine has already.
class RequestMetrics {
 public:
  explicit RequestMetrics(Front front);
  ~RequestMetrics();

  void add(const EndedRequest& request);
  // In Prometheus's text format.
  std::string render() const;

 private:
  struct Families;
  Front front_;
  std::unique_ptr<Families> families_;
};

}  // namespace estafet::telemetry
