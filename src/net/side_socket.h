#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"
#include "net/ip_address.h"

namespace estafet::net {

// One non-blocking connection of the side channel.
class SideSocket {
 public:
  explicit SideSocket(FileDescriptor socket);
  // Starts to connect, from `source` where that can reach `peer`. A failure shows in receive().
  static SideSocket dial(const IpAddress& source, const IpAddress& peer, int port);

  int descriptor() const { return socket_.get(); }
  // Sends what it can, now and in later calls. A failure shows in receive(), after the peer's last words.
  void send(std::string_view bytes = {});
  bool has_unsent() const { return !unsent_.empty(); }
  // What has arrived, which may be nothing. Throws kUnavailable once the connection has ended.
  std::string receive();
  // Like send() and receive(), but with no copy. They return how many bytes they sent or received. send_some() takes
  // nothing while has_unsent().
  size_t send_some(std::string_view first, std::string_view second);
  size_t receive_some(std::span<char> buffer);

 private:
  size_t transmit(std::string_view first, std::string_view second);

  FileDescriptor socket_;
  std::string unsent_;
  int send_error_ = 0;
};

class SideListener {
 public:
  struct Caller {
    SideSocket socket;
    IpAddress address;
  };

  // Throws an Error that names `purpose`, and `port_setting` as the remedy.
  SideListener(const IpAddress& address, int port, std::string_view purpose = "the KV side channel",
               std::string_view port_setting = "VLLM_NIXL_SIDE_CHANNEL_PORT (or handshake_port)");

  int descriptor() const { return socket_.get(); }
  int port() const { return port_; }
  // Empty if nobody is waiting. Throws kOverloaded when the process is out of descriptors.
  std::optional<Caller> accept();

 private:
  FileDescriptor socket_;
  int port_ = 0;
};

}  // namespace estafet::net
