#pragma once

#include <string>
#include <vector>

#include "net/home.h"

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

// UCX, set up for one interface. Each setting gives way to the user's UCX_* variable of the same name.
class UcxContext {
 public:
  explicit UcxContext(const Interface& interface);
  ~UcxContext();
  UcxContext(const UcxContext&) = delete;
  UcxContext& operator=(const UcxContext&) = delete;

  ucp_context* get() const { return context_; }

 private:
  ucp_context* context_ = nullptr;
};

}  // namespace estafet::net
