#pragma once

#include "net/home.h"

struct ucp_context;

namespace estafet::net {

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
