#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/ip_address.h"

namespace estafet::net {

// Resolves a name on a thread of its own. The system's resolver cannot be cancelled, so nothing ever waits for that
// thread.
class NameLookup {
 public:
  // Throws kOverloaded while too many lookups are under way.
  explicit NameLookup(const std::string& host);

  // Readable once the lookup has ended.
  int descriptor() const;
  // Empty until then. Throws if the name has no address.
  std::optional<std::vector<IpAddress>> result() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace estafet::net
