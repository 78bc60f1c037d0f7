#include "cli/front/router_flags.h"

#include "base/endpoint.h"
#include "cli/front/front_flags.h"

namespace estafet {

FlagTable router_flags() {
  using enum FlagKind;
  constexpr double kLongest = 1e6;
  const FlagTable own = {
      {"host", kText, "127.0.0.1", "The address that the router listens on; 0.0.0.0 is every interface"},
      {"port", kInteger, "8000", "The port that the router listens on; 0 picks a free one", 0, kHighestPort},
      {"ttft-target-ms", kNumber, "2000", "Where roles follow the load: the aim for the time to the first token", 0.01,
       1e9},
      {"tpot-target-ms", kNumber, "100", "Likewise, the aim for a reply's mean time between tokens", 0.01, 1e9},
      {.name = "kv-transfer-mode",
       .default_value = "pull",
       .help = "pull calls prefill and then decode; push calls both at once",
       .choices = {"pull", "push"}},
      {"split-threshold", kSize, "32",
       "Split a prompt if decode lacks at least this many tokens of it; 0 always splits"},
      {"health-interval", kNumber, "1", "Seconds between health checks", 0.01, kLongest},
      {"health-timeout", kNumber, "10", "Seconds of silence after which an instance counts as dead", 0.1, kLongest},
      {"failover-timeout", kNumber, "30", "Seconds that an interrupted request waits for an instance", 0, kLongest},
      {"handover-delay", kNumber, "2", "Seconds after which a stream on a draining instance moves to another", 0,
       kLongest},
      {"max-retries", kInteger, "8", "How often a request is tried again without gaining a token", 0, 1000},
      {"discovery-address", kText, "", "HOST:PORT on which instances of MoRIIOConnector register; keep it private"},
      {"discovery-timeout", kNumber, "10", "Seconds of silence after which a registered instance is dropped", 0.1,
       kLongest},
      {"allow-remote-admin", kSwitch, "", "Let any client, not only this machine, list, add and remove instances"},
      {"shutdown-timeout", kNumber, "", "The most seconds that a drain may take (default: no limit)", 0, kLongest},
      {"seed", kInteger, "", "Fixes the seeds of streams that bring none", 0, kLargestExactInteger},
  };
  return combine(own, front_flags());
}

router::Options read_router_options(const Flags& flags) {
  router::Options options{.push = flags.text("kv-transfer-mode") == "push",
                          .split_threshold = flags.integer("split-threshold"),
                          .targets = {flags.number("ttft-target-ms") / 1000, flags.number("tpot-target-ms") / 1000},
                          .handover_delay = from_seconds(flags.number("handover-delay")),
                          .health_interval = from_seconds(flags.number("health-interval")),
                          .health_timeout = from_seconds(flags.number("health-timeout")),
                          .failover_timeout = from_seconds(flags.number("failover-timeout")),
                          .discovery_timeout = from_seconds(flags.number("discovery-timeout")),
                          .max_retries = flags.integer("max-retries"),
                          .remote_admin = flags.on("allow-remote-admin")};
  if (flags.given("seed")) options.seed = flags.size("seed");
  return options;
}

void note_unused_targets(const Flags& flags, std::string_view reason) {
  std::vector<std::string> notices;
  flags.note_ignored({"ttft-target-ms", "tpot-target-ms"}, reason, notices);
  log_notices(notices);
}

}  // namespace estafet
