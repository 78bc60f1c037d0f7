#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "net/link/wire_version.h"

namespace estafet::net {

struct Credentials {
  std::string secret;  // empty for none
  std::string shared_memory_domain;
  uint32_t wire_version = kWireVersion;
};

// The side channel's conversation, as bytes in and bytes out. Both sides greet with a nonce, then prove the secret,
// then give their data-plane addresses. The caller goes first each time, so a stranger who dials in gets nothing to
// test guesses against.
class Handshake {
 public:
  enum class Role : uint8_t { kCaller, kCallee };

  Handshake(Role role, Credentials credentials);

  // Throws kUnavailable with the reason if the link cannot be. The output then still needs sending.
  void receive(std::string_view bytes);
  std::string take_output();
  // What to say instead of a greeting.
  static std::string refusal(std::string_view reason);

  bool greeted() const { return !peer_greeting_.empty(); }
  bool wants_address() const;
  void give_address(std::string_view address);
  const std::optional<std::string>& peer_address() const { return peer_address_; }

  // Once greeted.
  bool shares_memory() const;
  // The same on both sides, and on no other link.
  uint64_t link_key() const;

 private:
  bool expects_address() const;
  void on_greeting(std::string_view body);
  void on_proof(std::string_view body);
  void on_address(std::string_view body);
  std::string greetings() const;
  std::string sign(Role signer, std::string_view content) const;
  bool is_peer_signature(std::string_view signature, std::string_view content) const;

  Role role_;
  Credentials credentials_;
  std::string greeting_;
  std::string peer_greeting_;
  bool peer_proven_ = false;
  bool address_given_ = false;
  std::optional<std::string> peer_address_;
  std::string input_;
  std::string output_;
};

}  // namespace estafet::net
