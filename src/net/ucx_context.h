#pragma once

#include <string>
#include <vector>

#include "net/interfaces.h"

struct ucp_context;

namespace estafet::net {

struct UcxSetting {
  std::string name;
  std::string value;
};

// Before any UCX context is made on `interface`.
void prepare_ucx(const Interface& interface);
// For the context that UCC makes.
std::vector<UcxSetting> collective_ucx_settings(const Interface& interface);

// A value for UCX_TLS: the user's, or ours if that is null, without TCP. Whoever reaches UCX's TCP port can read and
// write the process's memory. Empty if that leaves nothing.
std::string transports_without_tcp(const char* chosen);
bool may_have_rdma(const Interface& interface);

// Equal for two processes that can use UCX's shared memory together.
std::string shared_memory_domain();

// UCX without its TCP, set up for one interface. Each other setting gives way to the user's UCX_* variable.
class UcxContext {
 public:
  explicit UcxContext(const Interface& interface, bool device_memory = false);
  ~UcxContext();
  UcxContext(const UcxContext&) = delete;
  UcxContext& operator=(const UcxContext&) = delete;

  // Null if UCX has no transport to offer.
  ucp_context* get() const { return context_; }
  bool knows_cuda() const;

 private:
  ucp_context* context_ = nullptr;
};

}  // namespace estafet::net
