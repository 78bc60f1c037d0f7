#include "engine/courier/courier.h"

#include <chrono>

#include "base/error.h"

namespace estafet {
namespace {

// A round ends after so many, so that orders and peers are heard during a long transfer.
constexpr int kParcelsPerRound = 8;
// A link that closes frees its device buffers without any event, so a wait for one must poll.
constexpr Duration kBufferRetry = std::chrono::milliseconds(50);

}  // namespace

void Courier::obey(CourierOrder order, Time now) {
  std::visit(
      [&](auto& body) {
        if constexpr (requires { sender_.obey(std::move(body), now); }) {
          sender_.obey(std::move(body), now);
        } else {
          receiver_.obey(std::move(body), now);
        }
      },
      order);
}

Duration Courier::work(Time now) {
  receiver_.close_idle_links(now - idle_link_duration_);
  const bool awaits_buffers = device_path_.work();
  int parcels = 0;
  while (parcels < kParcelsPerRound && sender_.send_parcel(now)) ++parcels;
  if (parcels == kParcelsPerRound) return {};
  if (awaits_buffers) return kBufferRetry;
  return receiver_.has_links() ? idle_link_duration_ : std::chrono::hours(1);
}

bool Courier::on_message(LinkId link, std::string_view header, std::span<const std::byte> payload, Time now) {
  wire::Message message;
  try {
    message = wire::decode(header);
  } catch (const Error&) {
    return false;
  }
  if (Transport::is_incoming(link)) {
    auto* read = std::get_if<wire::Read>(&message);
    if (read != nullptr) sender_.on_read(link, std::move(*read), now);
    return read != nullptr;
  }
  if (const auto* parcel = std::get_if<wire::Parcel>(&message)) {
    receiver_.on_parcel(link, *parcel, payload, now);
    return true;
  }
  if (!ParcelReceiver::owns(link)) return false;
  if (const auto* refusal = std::get_if<wire::Refuse>(&message)) receiver_.on_refusal(link, *refusal);
  return true;
}

void Courier::on_link_down(LinkId link, const std::string& reason) {
  sender_.on_link_down(link);
  receiver_.on_link_down(link, reason);
}

}  // namespace estafet
