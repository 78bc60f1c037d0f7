#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/child_process.h"
#include "bench/load.h"
#include "cli/flags/flags.h"
#include "http/url.h"

// The server that `chat` and `bench` talk to: one that runs already, or a child of their own.
namespace estafet {

Flag client_key_flag();

// The header for `key`, or none if it is empty.
http::Headers bearer_header(const std::string& key);

// The server at `url`, which may end in /v1, with the key of client_key_flag(). Unless the flag `model_flag` names a
// model, it is the first that the server lists.
bench::Target find_client_target(const Flags& flags, const std::string& url, std::string_view model_flag,
                                 Duration timeout);

// `estafet serve` as a child on a free loopback port, for as long as this object lives.
class LocalServer {
 public:
  // Returns once the server is ready. Throws if it exits first.
  explicit LocalServer(const std::vector<std::string>& serve_arguments);

  const http::Url& url() const { return url_; }

 private:
  http::Url url_;
  ChildProcess process_;
};

}  // namespace estafet
