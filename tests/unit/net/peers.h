#pragma once

#include <sys/types.h>

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "net/ucx_transport.h"

namespace estafet::net {

// Bytes that differ by seed and by position.
std::string patterned_bytes(size_t size, uint64_t seed);

// A transport, and all that it has reported.
struct TestPeer : TransportListener {
  struct Received {
    LinkId link = 0;
    std::string header;
    std::string payload;
  };

  explicit TestPeer(const UcxTransportOptions& options = patient_options());
  static UcxTransportOptions patient_options();
  static inline std::string default_secret;

  void send(LinkId link, std::string_view header, const std::string& payload = {}) const;
  void on_link_up(LinkId link) override { up.push_back(link); }
  void on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) override;
  void on_link_down(LinkId link, const std::string& reason) override;

  std::unique_ptr<Transport> transport;
  std::vector<LinkId> up;
  std::vector<Received> received;
  std::map<LinkId, std::string> down;
  std::function<void(const Received&)> react;
};

// Polls the peers in turn. False if `done` stays false for far longer than anything takes.
[[nodiscard]] bool poll_until(std::initializer_list<TestPeer*> peers, const std::function<bool()>& done);
// Brings `link` up and returns the callee's id for it.
LinkId join_peers(TestPeer& caller, LinkId link, TestPeer& callee);

// A process that sends every message back. Start it before this process has a link.
class EchoProcess {
 public:
  EchoProcess();
  ~EchoProcess();
  EchoProcess(const EchoProcess&) = delete;
  EchoProcess& operator=(const EchoProcess&) = delete;

  Endpoint endpoint() const { return {"127.0.0.1", port_}; }
  void stop() const;
  void signal(int number) const;

 private:
  pid_t pid_ = 0;
  int port_ = 0;
};

}  // namespace estafet::net
