#include "cli/settings/serve_settings.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "cli/settings/serve_flags.h"

namespace estafet {
namespace {

TEST(ServeSettings, AFlagThatAnotherMakesIdleGetsANotice) {
  // The second of each is the idle one.
  for (const std::vector<std::string>& arguments :
       std::vector<std::vector<std::string>>{{"--num-gpu-blocks-override=9", "--kv-cache-memory-bytes=1G"},
                                             {"--kv-cache-memory-bytes=1G", "--gpu-memory-utilization=0.1"},
                                             {"--skip-tokenizer-init", "--tool-call-parser=hermes"},
                                             {"--no-enable-prefix-caching", "--prefix-match-unit=4"},
                                             {"-tp=1", "--distributed-timeout-seconds=5"},
                                             {"--nnodes=1", "--master-port=5"},
                                             {"--kv-offloading-size=0", "--kv-offloading-backend=native"}}) {
    Flags flags = parse_flags({.flags = serve_flags()}, arguments).value();
    flags.set("model", "m");
    const std::string idle = arguments[1].substr(0, arguments[1].find('='));
    EXPECT_THAT(read_serve_settings(flags).notices, testing::Contains(testing::StartsWith(idle + " has no effect")));
  }
}

}  // namespace
}  // namespace estafet
