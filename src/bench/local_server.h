#pragma once

#include <string>
#include <vector>

#include "base/child_process.h"
#include "http/url.h"

namespace estafet::bench {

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

}  // namespace estafet::bench
