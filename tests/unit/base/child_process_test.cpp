#include "base/child_process.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <csignal>
#include <thread>

#include "base/error.h"

namespace estafet {
namespace {

TEST(ChildProcess, GetsItsArgumentsEnvironmentAndCpus) {
  const int allowed = sched_getcpu();
  const std::string cpu = std::to_string(allowed);
  ChildProcess child({.program = "sh",
                      .args = {"-c", "grep -qx \"Cpus_allowed_list:.$1\" /proc/self/status && exit $CODE", "sh", cpu},
                      .environment = {{"CODE", "7"}},
                      .cpus = {allowed}});
  EXPECT_EQ(child.wait().to_string(), "exited with status 7");
}

TEST(ChildProcess, CanBeSignalled) {
  ChildProcess child({.program = "sleep", .args = {"60"}});
  EXPECT_FALSE(child.poll());
  child.signal(SIGTERM);
  EXPECT_EQ(child.wait().signal, SIGTERM);
}

TEST(ChildProcess, HasItsStatusEvenIfTheSignalWasIgnored) {
  std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(ChildProcess({.program = "sh", .args = {"-c", "exit 7"}}).wait().code, 7);
}

TEST(ChildProcess, DiesWithTheThreadThatMadeIt) {
  std::optional<ChildProcess> child;
  std::thread([&] { child.emplace(ChildOptions{.program = "sleep", .args = {"60"}}); }).join();
  EXPECT_EQ(child->wait().signal, SIGKILL);
}

TEST(ChildProcess, NamesAProgramThatCannotRun) {
  EXPECT_THAT([] { ChildProcess({.program = "/no/such/program"}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("/no/such/program")));
}

}  // namespace
}  // namespace estafet
