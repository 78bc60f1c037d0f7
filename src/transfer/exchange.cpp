#include "transfer/exchange.h"

#include "base/error.h"

namespace estafet {
namespace {

template <typename Side>
void deliver(Side& side, LinkId link, wire::Message& message, Time now) {
  std::visit(
      [&](auto& body) {
        if constexpr (requires { side.on_message(link, std::move(body), now); }) {
          side.on_message(link, std::move(body), now);
        } else {
          fail(ErrorKind::kInvalid, "the peer sent a message that only its other side may send");
        }
      },
      message);
}

}  // namespace

void Exchange::receive(LinkId link, bool incoming, std::string_view header, Time now) {
  try {
    wire::Message message = wire::decode(header);
    incoming ? deliver(holder, link, message, now) : deliver(fetcher, link, message, now);
  } catch (const Error& error) {
    outbox.commands.push_back({link, CloseLink{}});
    on_link_down(link, error.what(), now);
  }
}

void Exchange::on_report(const CourierReport& report, Time now) {
  if (const auto* revoked = std::get_if<Revoked>(&report)) {
    holder.on_revoked(revoked->grant);
  } else if (const auto* ended = std::get_if<FetchEnded>(&report)) {
    fetcher.on_ended(*ended, now);
  } else {
    outbox.events.emplace_back(std::get<FinishedTransfer>(report));
  }
}

void Exchange::on_link_down(LinkId link, const std::string& reason, Time now) {
  holder.on_link_down(link);
  fetcher.on_link_down(link, reason, now);
}

}  // namespace estafet
