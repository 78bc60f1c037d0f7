#pragma once

#include <string>

namespace estafet {

// The certificates that this process trusts as a client. Either may be empty.
struct TrustStore {
  std::string file;
  std::string folder;
};

// Those that SSL_CERT_FILE and its like name, or else the system's, or else the bundle that a package brings.
// OpenSSL's own default is a folder of the machine that built it.
TrustStore find_trust_store();

}  // namespace estafet
