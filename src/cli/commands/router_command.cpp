#include <cstdlib>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/flags/environment.h"
#include "cli/front/front_flags.h"
#include "cli/front/router_service.h"

namespace estafet {
namespace {

std::vector<http::Url> read_instance_urls(const Flags& flags, router::Role role) {
  const char* name = role == router::Role::kAny ? "instance" : name_of(role);
  std::vector<http::Url> urls;
  for (const std::string& text : flags.list(name)) {
    try {
      urls.push_back(http::parse_url(text));
    } catch (const Error& error) {
      fail(error.kind(), "--{}: {}", name, error.what());
    }
  }
  return urls;
}

std::string read_instance_key(const Flags& flags) {
  constexpr const char* kVariable = "ESTAFET_INSTANCE_API_KEY";
  const bool given = flags.given("instance-api-key");
  const std::optional<std::string> key = given ? flags.text("instance-api-key") : environment_text(kVariable);
  if (key) check_api_key(*key, given ? "--instance-api-key" : kVariable);
  return key.value_or("");
}

}  // namespace

int run_router(std::span<const std::string> args) {
  const FlagTable instances = {
      {"instance", FlagKind::kList, "", "The URL of an instance whose role follows the load; repeat it for more"},
      {"prefill", FlagKind::kList, "", "The URL of a prefill instance; repeat it for more"},
      {"decode", FlagKind::kList, "", "The URL of a decode instance; repeat it for more"},
      {"instance-api-key", FlagKind::kText, "",
       "The instances' key (default: ESTAFET_INSTANCE_API_KEY, or else the client's)"}};
  const auto flags = parse_flags({.usage = "estafet router [--instance URL | --prefill URL --decode URL] [FLAGS]",
                                  .summary = "Makes prefill and decode instances look like one server.",
                                  .flags = combine(instances, router_flags())},
                                 args);
  if (!flags) return EXIT_SUCCESS;
  if (!flags->given("instance") && !flags->given("prefill") && !flags->given("decode") &&
      !flags->given("discovery-address")) {
    log_warning(
        "No --instance, --prefill or --decode is given: nothing is served until POST /instances adds an instance");
  } else if (!flags->given("instance")) {
    flags->log_ignored({"ttft-target-ms", "tpot-target-ms"},
                       "it needs an --instance, or one that /instances adds with the role `any`");
  }

  http::EventLoop loop;
  RouterService service(loop, *flags, read_router_options(*flags), read_instance_key(*flags));
  for (const router::Role role : {router::Role::kPrefill, router::Role::kDecode, router::Role::kAny}) {
    for (const http::Url& url : read_instance_urls(*flags, role)) service.router().add_instance(url, role);
  }
  loop.post([&] { service.announce(); });
  service.run();
  return EXIT_SUCCESS;
}

}  // namespace estafet
