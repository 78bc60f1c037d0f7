#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "http/client.h"
#include "http/request_record.h"
#include "router/context.h"

namespace estafet::router {

// The client's request that a leg is for. The router's own calls have none.
struct LegPurpose {
  http::RecordPtr record;
  http::LegKind kind = http::LegKind::kOther;
};

// One call to an instance. It counts as load, is written into its request's record, tells the monitor what it sees, and
// fails if the instance falls silent. An instance whose identity is no longer the one on its card refuses it. Its
// handlers may destroy it.
class Leg {
 public:
  Leg(Context& context, InstancePtr instance, http::Request request, http::CallHandlers handlers,
      LegPurpose purpose = {});
  ~Leg();

  const InstancePtr& instance() const { return claim_.instance(); }
  void hang_up() { call_.hang_up(); }
  // Fails with kTimeout unless it ends first.
  void give_up_after(Duration delay);

 private:
  http::LegRecord& own_record() const { return record_->legs[index_]; }
  void begin_record(http::LegKind kind, http::Request& request);
  void record_head(const http::Response& head);
  void finish(http::CallResult result);

  Context& context_;
  Claim claim_;
  http::RecordPtr record_;
  size_t index_ = record_->legs.size();
  std::function<void(http::CallResult)> on_done_;
  http::Call call_;
  http::Timer deadline_;
};

// `request`, which `instance` will refuse if `model` names an adapter that is no longer the one on its card.
http::Request with_adapter_header(http::Request request, const Instance& instance, const std::string& model);

// What a client is told when its last leg failed, and when there was nowhere to send one.
http::Response failure_response(const http::CallResult& result);
http::Response no_instance_response();

}  // namespace estafet::router
