#include "http/guard.h"

#include <gmock/gmock.h>

#include <string>

namespace estafet::http {
namespace {

Request asking_for(const std::string& host) { return {.headers = {{"Host", host}}}; }

TEST(HostRules, AllowLoopbackAndTheListedNames) {
  const HostRules rules{.names = {"llm.test", "*.team.test"}};
  for (const char* host : {"localhost", "LOCALHOST.:80", "app.localhost", "127.0.0.2:8000", "[::1]:8000",
                           "0.0.0.0:8000", "LLM.test:443", "a.b.team.test"}) {
    EXPECT_TRUE(rules.allow(asking_for(host))) << host;
  }
  for (const char* host : {"", "evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "127.evil", "notlocalhost",
                           "localhost@evil.test", "localhost/x", "evilteam.test", "team.test", "192.0.2.1"}) {
    EXPECT_FALSE(rules.allow(asking_for(host))) << host;
  }
  EXPECT_TRUE(HostRules().allow(asking_for("evil.test")));
  EXPECT_TRUE((HostRules{.names = {}, .any_address = true}.allow(asking_for("192.0.2.1:8000"))));
}

TEST(Origin, IsTheServersOwnOnlyWithItsHostAndPort) {
  const auto is_own = [](const char* origin) {
    return is_same_origin({.headers = {{"Host", "localhost:8000"}, {"Origin", origin}}});
  };
  EXPECT_TRUE(is_own("http://localhost:8000") && is_own("https://localhost:8000"));
  for (const char* origin : {"null", "", "http://localhost", "http://localhost:80000", "http://evil.test:8000"}) {
    EXPECT_FALSE(is_own(origin)) << origin;
  }
}

}  // namespace
}  // namespace estafet::http
