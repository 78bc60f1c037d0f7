#pragma once

#include <cstddef>

#include "http/client.h"
#include "http/request_record.h"
#include "router/fleet/instance.h"
#include "router/metrics.h"

namespace estafet::router {

// The client's request that a leg is for. The router's own errands have none.
struct LegPurpose {
  http::RecordPtr record;
  http::LegKind kind = http::LegKind::kOther;
};

// Writes one leg into its request's record.
class LegRecorder {
 public:
  // Adds the trace's headers to `request`.
  LegRecorder(LegPurpose purpose, Counters& counters, const Instance& instance, http::Request& request);
  LegRecorder(const LegRecorder&) = delete;
  LegRecorder& operator=(const LegRecorder&) = delete;
  ~LegRecorder();

  void on_head(const http::Response& head);
  void on_done(const http::CallResult& result);

 private:
  http::LegRecord& leg() const { return record_->legs[index_]; }

  http::RecordPtr record_;
  Counters& counters_;
  size_t index_;
};

}  // namespace estafet::router
