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

std::optional<IncomingParcel> Exchange::receive(LinkId link, bool incoming, std::string_view header,
                                                size_t payload_bytes, Time now) {
  try {
    wire::Message message = wire::decode(header);
    if (incoming) {
      deliver(holder, link, message, now);
    } else if (const auto* parcel = std::get_if<wire::Parcel>(&message)) {
      return fetcher.accept(link, *parcel, payload_bytes, now);
    } else {
      deliver(fetcher, link, message, now);
    }
  } catch (const Error& error) {
    outbox.commands.push_back({link, CloseLink{}});
    on_link_down(link, error.what(), now);
  }
  return std::nullopt;
}

void Exchange::on_link_down(LinkId link, const std::string& reason, Time now) {
  holder.on_link_down(link);
  fetcher.on_link_down(link, reason, now);
}

}  // namespace estafet
