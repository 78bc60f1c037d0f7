#include "cli/router_command.h"

#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "cli/router_flags.h"
#include "cli/router_service.h"

namespace estafet {
namespace {

std::vector<http::Url> read_instance_urls(const Flags& flags, router::Role role) {
  std::vector<http::Url> urls;
  for (const std::string& text : flags.list(name_of(role))) {
    try {
      urls.push_back(http::parse_url(text));
    } catch (const Error& error) {
      fail(error.kind(), "--{}: {}", name_of(role), error.what());
    }
  }
  return urls;
}

}  // namespace

int run_router(std::span<const std::string> args) {
  const FlagTable instances = {{"prefill", FlagKind::kList, "", "The URL of a prefill instance; repeat it for more"},
                               {"decode", FlagKind::kList, "", "The URL of a decode instance; repeat it for more"}};
  const auto flags = parse_flags({.usage = "estafet router --prefill URL --decode URL [FLAGS]",
                                  .summary = "Makes prefill and decode instances look like one server.",
                                  .flags = combine(instances, router_flags())},
                                 args);
  if (!flags) return EXIT_SUCCESS;
  if (!flags->given("prefill") && !flags->given("decode") && !flags->given("discovery-address")) {
    log_warning("No --prefill or --decode is given: nothing is served until POST /instances adds an instance");
  }

  http::EventLoop loop;
  RouterService service(loop, *flags);
  for (const router::Role role : {router::Role::kPrefill, router::Role::kDecode}) {
    for (const http::Url& url : read_instance_urls(*flags, role)) service.router().add_instance(url, role);
  }
  loop.post([&] { service.announce(); });
  service.run();
  return EXIT_SUCCESS;
}

}  // namespace estafet
