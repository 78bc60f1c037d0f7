#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/collective.h"
#include "base/types.h"
#include "net/interfaces.h"

struct ucc_context;

namespace estafet::net {

// Every rank gives as many bytes, and gets all of them in the order of ranks.
using AddressExchange = std::function<std::string(std::string_view own)>;

// One process among the ranks that UCC connects, used from one thread. UCC does not notice a death, and cannot be
// shut down without every rank's help. So a world lasts as long as its process, which must end when any rank does.
class UccWorld {
 public:
  // Gives UCC's own UCX context our settings, through the environment. Call it before any thread starts.
  // UCX's TCP, and so its port, is only for a server that spans hosts.
  static void confine_to(const Interface& interface, bool spans_hosts);

  // A rank that waits for others yields for `eager_wait`, and then sleeps between looks.
  UccWorld(int rank, int size, Duration eager_wait);
  UccWorld(const UccWorld&) = delete;
  UccWorld& operator=(const UccWorld&) = delete;
  ~UccWorld();

  // All of `ranks` add it, with an `id` that none of them has used. Groups that overlap are added in the same order.
  Collective& add_group(int id, std::vector<int> ranks);
  // Every rank calls it, and the groups then work. Without groups it does nothing.
  void connect(AddressExchange exchange);
  // UCX can leave the end of a finished call unsent, so a rank at rest calls this now and then.
  void progress();

 private:
  class Group;

  int rank_;
  int size_;
  Duration eager_wait_;
  std::vector<std::unique_ptr<Group>> groups_;
  AddressExchange exchange_;
  ucc_context* context_ = nullptr;
};

// From rank 0 of `pair` to rank 1.
std::unique_ptr<Pipe> make_pipe(Collective& pair);

}  // namespace estafet::net
