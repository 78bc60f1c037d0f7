#include <gmock/gmock.h>

#include <chrono>
#include <vector>

#include "router/admin.h"
#include "router/relay/retry_policy.h"

namespace estafet::router {
namespace {

using namespace std::chrono_literals;

TEST(RetryPolicy, ABrokenInstanceLosesTheRequestToAnyOtherOrIsWaitedFor) {
  EXPECT_TRUE(should_retry({.status = 503, .repeated = true}));
  for (const int status : {500, 502, 599}) {
    EXPECT_TRUE(should_retry({.status = status}));
    EXPECT_TRUE(should_retry({.status = status, .repeated = true, .other_server = true}));
    EXPECT_FALSE(should_retry({.status = status, .repeated = true}));
  }
}

TEST(RetryPolicy, ARefusalMovesOnlyAmongDecodeInstancesUntilAStreamHasBegun) {
  for (const int status : {400, 401, 404, 429}) {
    EXPECT_TRUE(should_retry({.status = status, .other_decode = true, .other_server = true}));
    EXPECT_FALSE(should_retry({.status = status, .other_server = true}));
    EXPECT_TRUE(should_retry({.status = status, .stream_began = true, .other_server = true}));
    EXPECT_EQ(should_retry({.status = status, .stream_began = true}), status == 429);
  }
}

TEST(RetryBudget, RunsOutUnlessTokensAreGained) {
  RetryBudget budget({.max_retries = 1});
  EXPECT_TRUE(budget.spend_retry(true));
  budget.on_progress();
  EXPECT_TRUE(budget.spend_retry(true));
  EXPECT_FALSE(budget.spend_retry(true));
}

TEST(RetryBudget, OnlyAnInterruptedRequestWaitsLong) {
  RetryBudget budget({.failover_timeout = 30s});
  const Time start;
  EXPECT_TRUE(budget.next_wait(start, false));
  EXPECT_FALSE(budget.next_wait(start + 3s, false));
  budget.spend_retry(/*interrupted=*/true);
  EXPECT_TRUE(budget.next_wait(start + 100s, false));
  EXPECT_TRUE(budget.next_wait(start + 129s, false));
  EXPECT_FALSE(budget.next_wait(start + 130s, false));
}

TEST(RetryBudget, ANewRequestWaitsLongForAnInstanceThatIsBeingRestarted) {
  RetryBudget budget({.failover_timeout = 30s, .instances_return = true});
  const Time start;
  EXPECT_TRUE(budget.next_wait(start, /*refused=*/false));
  EXPECT_TRUE(budget.next_wait(start + 29s, false));
  EXPECT_FALSE(budget.next_wait(start + 29s, true));
}

TEST(Admin, IsForLocalClientsUnlessOpened) {
  for (const char* host : {"localhost:8000", "127.0.0.1:8000", "[::1]:8000"}) {
    EXPECT_FALSE(admin_refusal({.headers = {{"Host", host}}, .peer_is_loopback = true}, false)) << host;
  }
  const std::vector<http::Request> outsiders = {
      {.headers = {{"Host", "localhost"}}, .peer_is_loopback = false},
      {.headers = {{"Host", "127.0.0.1.example.com"}}, .peer_is_loopback = true},
      {.headers = {{"X-Forwarded-For", "192.0.2.1"}}, .peer_is_loopback = true},
  };
  for (const http::Request& request : outsiders) {
    EXPECT_TRUE(admin_refusal(request, false));
    EXPECT_FALSE(admin_refusal(request, true));
  }
}

TEST(Admin, IsNeverForAWebPage) {
  EXPECT_TRUE(admin_refusal({.headers = {{"Origin", "null"}}, .peer_is_loopback = true}, true));
  EXPECT_TRUE(admin_refusal({.headers = {{"Sec-Fetch-Site", "cross-site"}}, .peer_is_loopback = true}, true));
}

}  // namespace
}  // namespace estafet::router
