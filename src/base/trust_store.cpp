#include "base/trust_store.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace estafet {
namespace {

std::string find_certificate_bundle() {
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  std::error_code ignored;
  const std::string packaged =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path() / "share/cacert.pem";
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", packaged.c_str()}) {
    if (access(path, R_OK) == 0) return path;
  }
  return {};
}

}  // namespace

TrustStore find_trust_store() {
  const char* folder = std::getenv("SSL_CERT_DIR");
  return {.file = find_certificate_bundle(), .folder = folder == nullptr ? "" : folder};
}

}  // namespace estafet
