#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/hash.h"

struct ssl_st;

namespace estafet::net {

enum class Role : uint8_t { kCaller, kCallee };

// TLS 1.3 between two sides that have the same key, as bytes in and bytes out. There are no certificates. Each call
// throws kUnavailable if the peer has another key, or a byte was changed on its way.
class Cipher {
 public:
  Cipher(Role role, const Sha256& key);
  Cipher(const Cipher&) = delete;
  Cipher& operator=(const Cipher&) = delete;

  // Takes bytes from the network.
  void receive(std::string_view bytes);
  // Whether TLS's own handshake is over.
  bool is_established() const;
  // Returns how much of `plain` it has filled: 0 if more must be received first.
  size_t decrypt(std::span<char> plain);
  // Once established.
  void encrypt(std::string_view plain);
  // Appends what is ready for the network.
  void take_output(std::string& output);

 private:
  // Whether an OpenSSL call has succeeded, rather than needing more input.
  bool settle(int result);

  Sha256 key_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
};

}  // namespace estafet::net
