#pragma once

#include <poll.h>

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/endpoint.h"
#include "base/types.h"
#include "net/ip_address.h"
#include "net/link/dialer.h"
#include "net/link/frame.h"
#include "net/link/handshake.h"
#include "net/link/message_stream.h"
#include "net/link/socket_channel.h"
#include "net/link/ucx_channel.h"
#include "net/side_socket.h"
#include "net/transport.h"
#include "net/ucx_context.h"

namespace estafet::net {

// What all of a transport's links share.
struct LinkContext {
  IpAddress source;
  AllowList allowed;
  Credentials credentials;
  Duration timeout;
  UcxContext ucx;
  BufferPool buffers;
};

// One connection's life: dialling, the handshake, messages, and the goodbye. It is up once a frame has arrived.
class Link {
 public:
  using Descriptors = std::array<pollfd, 2>;

  Link(LinkId id, LinkContext& context, std::string_view peer_name);

  // One of these starts it.
  void call(const Endpoint& peer);
  void answer(SideSocket socket);

  void send(std::string_view header, size_t payload_bytes, const std::function<void(std::byte*)>& fill);
  bool has_room() const { return is_open() && stream_->has_room(); }
  bool moves_device_memory() const { return is_open() && ucx_channel_; }
  void move_device_memory(UcxChannel::DeviceMove move);
  void close();
  // Ends the link at once. The first reason stands.
  void end(std::string_view reason);

  // Call advance() when one of these descriptors is ready, or at this time.
  Descriptors descriptors() const;
  Time wake_time() const;
  // Returns whether there is news for the transport's user. It does not tell the listener of the link's end.
  bool advance(const Descriptors& ready, TransportListener& listener);

  bool has_data_plane() const { return stream_.has_value(); }
  bool was_up() const { return was_up_; }
  bool was_closed() const { return was_closed_; }
  const std::optional<std::string>& end_reason() const { return end_reason_; }

 private:
  bool is_open() const { return was_up_ && !was_closed_ && !end_reason_; }
  void dial();
  void begin_handshake(SideSocket socket, Role role);
  void advance_side_channel();
  void open_data_plane();
  void advance_ucx_channel(int max_steps);
  void advance_socket_channel();
  void on_frame(const Frame& frame);
  void post_frames();
  void note_traffic(const Frame& frame);

  LinkId id_;
  LinkContext& context_;
  std::string peer_name_;
  Time deadline_;
  bool was_up_ = false;
  bool was_closed_ = false;
  std::optional<std::string> end_reason_;

  std::optional<Dialer> dialer_;
  std::optional<SideSocket> socket_;
  std::optional<Handshake> handshake_;
  std::optional<MessageStream> stream_;
  // One of these two carries the stream's frames.
  std::optional<SocketChannel> socket_channel_;
  std::optional<UcxChannel> ucx_channel_;
  bool by_shared_memory_ = false;
  bool armed_ = false;                 // UCX will wake its descriptor
  Time retry_at_;                      // when to look without being woken
  std::optional<Time> stalled_since_;  // UCX could neither make progress nor be armed
  Time watchful_until_;                // until then it looks now and again, even when armed
  Time awake_until_;                   // until then it does not sleep at all
  Time moved_at_;                      // when a GPU's memory last began to move

  // Within advance().
  TransportListener* listener_ = nullptr;
  bool has_news_ = false;
};

}  // namespace estafet::net
