#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/trust_store.h"

namespace estafet::http {
namespace {

using TlsContext = std::shared_ptr<SSL_CTX>;

// The earliest error is the cause. The rest are OpenSSL's own call stack.
std::string take_tls_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason == nullptr ? "the connection closed" : reason;
}

void require_loaded(int result, std::string_view what, const std::string& source) {
  if (result != 1) fail(ErrorKind::kInvalid, "cannot use '{}' as {}: {}", source, what, take_tls_error());
}

TlsContext make_tls_context(const SSL_METHOD* method) {
  TlsContext context(SSL_CTX_new(method), SSL_CTX_free);
  if (!context) fail(ErrorKind::kUnavailable, "cannot set up TLS: {}", take_tls_error());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // HTTP's own framing shows a message that was cut short.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  return context;
}

TlsContext make_client_context() {
  TlsContext context = make_tls_context(TLS_client_method());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  const auto [file, folder] = find_trust_store();
  if (!file.empty()) require_loaded(SSL_CTX_load_verify_file(context.get(), file.c_str()), "a CA bundle", file);
  if (!folder.empty()) require_loaded(SSL_CTX_load_verify_dir(context.get(), folder.c_str()), "a CA folder", folder);
  return context;
}

void ask_for_client_certificates(SSL_CTX* context, const TlsOptions& options) {
  require_loaded(SSL_CTX_load_verify_file(context, options.authorities_file.c_str()), "a PEM CA bundle",
                 options.authorities_file);
  const bool required = options.client_certificates == ClientCertificates::kRequired;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0), nullptr);
  // Without a name for its sessions, a server that verifies clients fails each one that resumes.
  constexpr unsigned char kName[] = "estafet";
  SSL_CTX_set_session_id_context(context, kName, sizeof kName);
}

TlsContext make_server_context(const TlsOptions& options) {
  TlsContext owner = make_tls_context(TLS_server_method());
  SSL_CTX* context = owner.get();
  // The default would prompt on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  require_loaded(SSL_CTX_use_certificate_chain_file(context, options.certificate_file.c_str()), "a PEM certificate",
                 options.certificate_file);
  const bool has_key = SSL_CTX_use_PrivateKey_file(context, options.key_file.c_str(), SSL_FILETYPE_PEM) == 1 &&
                       SSL_CTX_check_private_key(context) == 1;
  require_loaded(has_key ? 1 : 0, "the certificate's unencrypted PEM key", options.key_file);
  if (!options.ciphers.empty()) {
    require_loaded(SSL_CTX_set_cipher_list(context, options.ciphers.c_str()), "a list of ciphers", options.ciphers);
  }
  if (options.client_certificates != ClientCertificates::kIgnored) ask_for_client_certificates(context, options);
  return owner;
}

}  // namespace

TlsSession::TlsSession(SSL_CTX* context, int descriptor) : ssl_(SSL_new(context), SSL_free) {
  if (!ssl_ || SSL_set_fd(ssl_.get(), descriptor) != 1) {
    fail(ErrorKind::kUnavailable, "cannot start a TLS session: {}", take_tls_error());
  }
}

TlsSession TlsSession::as_client(int descriptor, const std::string& host) {
  static const TlsContext context = make_client_context();
  TlsSession session(context.get(), descriptor);
  SSL* ssl = session.ssl_.get();
  SSL_set_connect_state(ssl);
  const bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) == 1;
  if (!is_address && (SSL_set1_host(ssl, host.c_str()) != 1 || SSL_set_tlsext_host_name(ssl, host.c_str()) != 1)) {
    fail(ErrorKind::kInvalid, "TLS cannot check the name '{}': {}", host, take_tls_error());
  }
  return session;
}

// Each step clears the thread's queue of errors first, since one left by another session would count as its own.
TlsSession::Step TlsSession::handshake() {
  ERR_clear_error();
  return outcome(SSL_do_handshake(ssl_.get()), 0);
}

TlsSession::Step TlsSession::read(std::span<char> buffer) {
  ERR_clear_error();
  size_t size = 0;
  const int result = SSL_read_ex(ssl_.get(), buffer.data(), buffer.size(), &size);
  return outcome(result, size);
}

TlsSession::Step TlsSession::write(std::string_view bytes) {
  ERR_clear_error();
  size_t size = 0;
  const int result = SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &size);
  return outcome(result, size);
}

void TlsSession::end_output() {
  if (SSL_is_init_finished(ssl_.get()) == 1 && (SSL_get_shutdown(ssl_.get()) & SSL_SENT_SHUTDOWN) == 0) {
    SSL_shutdown(ssl_.get());
  }
  ERR_clear_error();
}

TlsSession::Step TlsSession::outcome(int result, size_t bytes) {
  if (result == 1) return {.bytes = bytes};
  const int error = SSL_get_error(ssl_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return {.state = State::kNeedsInput};
  if (error == SSL_ERROR_WANT_WRITE) return {.state = State::kNeedsRoom};
  failure_ = take_tls_error();
  if (const long verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
    failure_ += fmt::format(": {} (SSL_CERT_FILE names the CA bundle)", X509_verify_cert_error_string(verdict));
  }
  return {.state = State::kEnded};
}

TlsServer::TlsServer(TlsOptions options)
    : options_(std::move(options)), loaded_times_(file_times()), context_(make_server_context(options_)) {}

TlsSession TlsServer::accept(int descriptor) {
  if (options_.refresh) refresh();
  TlsSession session(context_.get(), descriptor);
  SSL_set_accept_state(session.ssl_.get());
  return session;
}

TlsServer::FileTimes TlsServer::file_times() const {
  std::error_code missing;
  return {std::filesystem::last_write_time(options_.certificate_file, missing),
          std::filesystem::last_write_time(options_.key_file, missing),
          std::filesystem::last_write_time(options_.authorities_file, missing)};
}

// The files are replaced one at a time, so for a moment they may not go together.
void TlsServer::refresh() {
  const FileTimes times = file_times();
  if (std::exchange(loaded_times_, times) == times) return;
  try {
    context_ = make_server_context(options_);
    log_info("Loaded the new TLS certificate from {}", options_.certificate_file);
  } catch (const Error& error) {
    log_warning("Keeping the old TLS certificate: {}", error.what());
  }
}

}  // namespace estafet::http
