#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/device_bytes.h"
#include "base/endpoint.h"
#include "base/types.h"

namespace estafet {

class TransportListener {
 public:
  virtual ~TransportListener() = default;

  // For a link that either side started, once the peer has passed the allow-list and proved the secret.
  virtual void on_link_up(LinkId link) = 0;
  // `payload` has passed its checksum. Both views end with the call.
  virtual void on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) = 0;
  // The link could not be made, or is lost; a bad checksum ends it too. Not called after close().
  virtual void on_link_down(LinkId link, const std::string& reason) = 0;
};

// Reliable, ordered, checksummed messages between instances. One thread calls it, and only wake() may come from
// another. No call but poll() waits for the network, and only poll() calls the listener, which may call back.
// A link that is down or unknown is ignored.
class Transport {
 public:
  static constexpr size_t kMaxHeaderBytes = size_t{4} << 20U;
  static constexpr size_t kMaxPayloadBytes = size_t{64} << 20U;
  // Ids of links that peers start have this bit set. The caller of connect() picks ids without it.
  static constexpr LinkId kIncomingLink = LinkId{1} << 63U;

  using Done = std::function<void()>;

  static bool is_incoming(LinkId link) { return (link & kIncomingLink) != 0; }

  virtual ~Transport() = default;

  // Where peers reach this instance, with the port that was really bound.
  virtual Endpoint endpoint() const = 0;
  // The payload size that moves fastest.
  virtual size_t preferred_payload_bytes() const = 0;

  virtual void connect(LinkId link, const Endpoint& peer) = 0;
  // Messages already sent are still delivered, if the peer takes them soon.
  virtual void close(LinkId link) = 0;

  // On a link that is up. `fill` writes the payload into the transport's buffer before send() returns.
  virtual void send(LinkId link, std::string_view header, size_t payload_bytes = 0,
                    const std::function<void(std::byte*)>& fill = {}) = 0;
  // Whether the link has few enough payloads under way to take another. poll() returns when that may have changed.
  virtual bool has_room(LinkId link) const = 0;

  // A GPU's memory moves apart from the messages, with no checksum, from the send to the receive of the same tag. When
  // it has moved, poll() calls `done`. If the link ends first, `done` is dropped.
  virtual bool offers_device_memory() const { return false; }
  // Copies between two ends within this process, and waits. Throws the reason if it cannot.
  virtual void try_device_memory(DeviceBytes /*source*/, DeviceBytes /*destination*/) {}
  virtual bool moves_device_memory(LinkId /*link*/) const { return false; }
  virtual void send_from_device(LinkId /*link*/, uint64_t /*tag*/, DeviceBytes /*bytes*/, const Done& /*done*/) {}
  virtual void receive_on_device(LinkId /*link*/, uint64_t /*tag*/, DeviceBytes /*bytes*/, const Done& /*done*/) {}

  // Makes progress, and sleeps until something happens, wake() is called or `timeout` has passed.
  virtual void poll(TransportListener& listener, Duration timeout) = 0;
  virtual void wake() = 0;
};

}  // namespace estafet
