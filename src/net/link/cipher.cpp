#include "net/link/cipher.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace estafet::net {
namespace {

[[noreturn]] void fail_with_tls_error() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  fail(ErrorKind::kUnavailable, "TLS failed: {}", reason == nullptr ? "the peer ended it" : reason);
}

unsigned give_key(SSL* ssl, const char* /*identity*/, unsigned char* key, unsigned /*room*/) {
  const auto& own = *static_cast<const Sha256*>(SSL_get_app_data(ssl));
  std::ranges::copy(own, key);
  return own.size();
}

unsigned offer_key(SSL* ssl, const char* /*hint*/, char* identity, unsigned /*identity_room*/, unsigned char* key,
                   unsigned room) {
  constexpr char kIdentity[] = "estafet";
  std::memcpy(identity, kIdentity, sizeof kIdentity);
  return give_key(ssl, identity, key, room);
}

SSL* new_tls_session(Role role) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!context) fail_with_tls_error();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_num_tickets(context.get(), 0);
  // No authority is trusted, so a callee cannot offer a certificate in place of the key.
  if (role == Role::kCaller) SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  SSL* ssl = SSL_new(context.get());
  if (ssl == nullptr) fail_with_tls_error();
  return ssl;
}

}  // namespace

Cipher::Cipher(Role role, const Sha256& key) : key_(key), ssl_(new_tls_session(role), SSL_free) {
  SSL* ssl = ssl_.get();
  SSL_set_app_data(ssl, &key_);
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (role == Role::kCaller) {
    SSL_set_psk_client_callback(ssl, offer_key);
    SSL_set_connect_state(ssl);
  } else {
    SSL_set_psk_server_callback(ssl, give_key);
    SSL_set_accept_state(ssl);
  }
  receive({});
}

// Each call clears the thread's queue of errors first, since one left by another session would count as its own.
void Cipher::receive(std::string_view bytes) {
  ERR_clear_error();
  size_t written = 0;
  if (!bytes.empty() && BIO_write_ex(SSL_get_rbio(ssl_.get()), bytes.data(), bytes.size(), &written) != 1) {
    fail_with_tls_error();
  }
  if (!is_established()) settle(SSL_do_handshake(ssl_.get()));
}

bool Cipher::is_established() const { return SSL_is_init_finished(ssl_.get()) == 1; }

size_t Cipher::decrypt(std::span<char> plain) {
  ERR_clear_error();
  size_t size = 0;
  return settle(SSL_read_ex(ssl_.get(), plain.data(), plain.size(), &size)) ? size : 0;
}

void Cipher::encrypt(std::string_view plain) {
  ERR_clear_error();
  size_t size = 0;
  if (!plain.empty() && SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &size) != 1) fail_with_tls_error();
}

void Cipher::take_output(std::string& output) {
  BIO* records = SSL_get_wbio(ssl_.get());
  const size_t start = output.size();
  output.resize(start + BIO_ctrl_pending(records));
  size_t size = 0;
  BIO_read_ex(records, &output[start], output.size() - start, &size);
}

bool Cipher::settle(int result) {
  if (result != 1 && SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ) fail_with_tls_error();
  return result == 1;
}

}  // namespace estafet::net
