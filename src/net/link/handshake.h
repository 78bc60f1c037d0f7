#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "net/link/cipher.h"

namespace estafet::net {

// Instances pair only if they agree on this, whatever their releases. Raise it with any change to the handshake,
// the frames, the parcels or the transfer messages that an earlier release could misread.
constexpr uint32_t kWireVersion = 4;

struct Credentials {
  std::string secret;                // empty for none
  std::string shared_memory_domain;  // empty if it cannot share memory
  bool has_rdma = false;
  uint32_t wire_version = kWireVersion;
};

// What carries a link's frames. The first two are UCX's, and the last is the handshake's own connection.
enum class Carrier : uint8_t { kSharedMemory, kRdma, kSocket };

// How a connection opens, as bytes in and bytes out. Both sides greet with a nonce, then prove the secret, and
// then, if UCX is to carry their frames, give its addresses. The caller goes first each time, so a stranger who dials
// in gets nothing to test guesses against.
class Handshake {
 public:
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

  // Whether the peer has proved itself and the socket is the carrier. What follows on it is not for receive().
  bool hands_over_socket() const { return peer_proven_ && carrier() == Carrier::kSocket; }
  // Then: what has arrived beyond the handshake, and the cipher for all of it, which is null without a secret.
  std::string take_rest();
  std::unique_ptr<Cipher> make_cipher() const;

  // Once greeted. Both are the same on both sides, and the key is on no other link.
  Carrier carrier() const;
  uint64_t link_key() const;

 private:
  bool expects_address() const;
  void on_greeting(std::string_view body);
  void on_proof(std::string_view body);
  void on_address(std::string_view body);
  std::string with_domain(std::string_view address) const;
  std::string greetings() const;
  Sha256 authenticate(const std::string& text) const;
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
