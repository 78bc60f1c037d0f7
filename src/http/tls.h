#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct ssl_st;
struct ssl_ctx_st;

namespace estafet::http {

enum class ClientCertificates : uint8_t { kIgnored, kOptional, kRequired };

// The files are PEM.
struct TlsOptions {
  std::string certificate_file;
  std::string key_file;
  // Those who may sign a client's certificate.
  std::string authorities_file;
  ClientCertificates client_certificates = ClientCertificates::kIgnored;
  // An OpenSSL cipher list, for TLS 1.2. Empty for the default.
  std::string ciphers;
  // Read the files again when they change.
  bool refresh = false;
};

// TLS 1.2 or later on a non-blocking socket, which the session does not own. SIGPIPE must be ignored.
class TlsSession {
 public:
  enum class State : uint8_t { kDone, kNeedsInput, kNeedsRoom, kEnded };

  // A step that needs input or room is to be repeated once the socket has it.
  struct Step {
    State state = State::kDone;
    size_t bytes = 0;
  };

  // Trusts find_trust_store(), and only for a certificate that names `host`. Throws Error.
  static TlsSession as_client(int descriptor, const std::string& host);

  Step handshake();
  // Both go through the handshake first, if need be.
  Step read(std::span<char> buffer);
  Step write(std::string_view bytes);
  // Tells the peer that nothing follows, if the socket has room.
  void end_output();

  // Why a step has ended the session.
  const std::string& failure() const { return failure_; }

 private:
  friend class TlsServer;
  TlsSession(ssl_ctx_st* context, int descriptor);
  Step outcome(int result, size_t bytes);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string failure_;
};

// A server's certificate and rules.
class TlsServer {
 public:
  // Throws an Error that names the file at fault.
  explicit TlsServer(TlsOptions options);

  // Throws Error if memory is short.
  TlsSession accept(int descriptor);

 private:
  using FileTimes = std::array<std::filesystem::file_time_type, 3>;

  FileTimes file_times() const;
  void refresh();

  TlsOptions options_;
  FileTimes loaded_times_;
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace estafet::http
