#include "bench/local_server.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "http/client.h"

namespace estafet::bench {
namespace {

ChildOptions serve_on(const Endpoint& endpoint, const std::vector<std::string>& arguments) {
  ChildOptions options{.args = {"serve", "--host", endpoint.host, "--port", std::to_string(endpoint.port)}};
  options.args.emplace_back("--disable-uvicorn-access-log");
  options.args.insert(options.args.end(), arguments.begin(), arguments.end());
  return options;
}

}  // namespace

LocalServer::LocalServer(const std::vector<std::string>& serve_arguments)
    : url_{.endpoint = {"127.0.0.1", free_loopback_port()}}, process_(serve_on(url_.endpoint, serve_arguments)) {
  while (http::fetch(url_, {.path = "/health"}, {.timeout = std::chrono::seconds(5)}).response.status != 200) {
    if (const auto status = process_.poll()) {
      fail(ErrorKind::kUnavailable, "the server {} before it was ready", status->to_string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace estafet::bench
