#pragma once

#include <map>
#include <string>

#include "http/message.h"
#include "router/fleet/instance.h"

namespace estafet::router {

inline constexpr const char* kLoadAdapterPath = "/v1/load_lora_adapter";
inline constexpr const char* kUnloadAdapterPath = "/v1/unload_lora_adapter";

struct Context;

// The adapters that were loaded through the router, so that a process which `up` starts later gets them too.
class AdapterLoads {
 public:
  using Requests = std::map<std::string, http::Request>;  // by the adapter's name

  // `instance` has carried out a request to load or unload `adapter`.
  void note(const Instance& instance, const std::string& adapter, const http::Request& request);
  // The instance takes no request until it has them.
  void repeat_on(Context& context, const InstancePtr& instance);

 private:
  std::map<int, Requests> by_group_;
};

}  // namespace estafet::router
