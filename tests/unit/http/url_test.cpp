#include "http/url.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace estafet::http {
namespace {

TEST(Url, ReadsTheUsualForms) {
  EXPECT_EQ(parse_url("HTTP://Node-1:8100/a/b/").to_string(), "http://node-1:8100/a/b");
  EXPECT_EQ(parse_url("localhost:1").to_string(), "http://localhost:1");
  EXPECT_EQ(parse_url("http://[::1]").endpoint, (Endpoint{"::1", 80}));
}

TEST(Url, RefusesTheRest) {
  for (const char* text : {"", "http://", "ftp://a", "a:0", "a:65536", "a:", "a:1x", "a:99999999999", "::1", "[::1",
                           "[a]:1", "[::1]x", "u@a", "a/b c", "a\r\n", "a?x", "a;b"}) {
    EXPECT_THROW(parse_url(text), Error) << text;
  }
}

}  // namespace
}  // namespace estafet::http
