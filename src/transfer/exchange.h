#pragma once

#include <string>
#include <string_view>

#include "transfer/fetcher.h"
#include "transfer/holder.h"

namespace estafet {

// Both sides of an instance's transfers, since any instance may be either.
struct Exchange {
  Exchange(const TransferOptions& options, const CacheLayout& layout)
      : holder(options, layout, outbox), fetcher(options, layout, outbox) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  // Hands a message to the side that it is for: the holder, if the peer started the link. A link that carries
  // nonsense is closed.
  void receive(LinkId link, bool incoming, std::string_view header, Time now);
  void on_report(const CourierReport& report, Time now);
  void on_link_down(LinkId link, const std::string& reason, Time now);

  bool idle() const { return holder.idle() && fetcher.idle(); }

  Outbox outbox;
  Holder holder;
  Fetcher fetcher;
};

}  // namespace estafet
