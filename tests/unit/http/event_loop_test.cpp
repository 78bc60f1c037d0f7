#include "http/event_loop.h"

#include <gmock/gmock.h>

#include <chrono>
#include <csignal>
#include <thread>

namespace estafet::http {
namespace {

using namespace std::chrono_literals;

TEST(EventLoop, ATimerThatIsCancelledAfterItsTimeDoesNotRun) {
  EventLoop loop;
  Timer first(loop);
  Timer second(loop);
  first.start(1ms, [&] {
    second.cancel();
    first.start(5ms, [&] { loop.stop(); });
  });
  second.start(2ms, [] { ADD_FAILURE(); });
  std::this_thread::sleep_for(5ms);
  loop.run();
}

TEST(EventLoop, RunsBackgroundWorkElsewhereAndSignalsOnTheLoop) {
  EventLoop loop;
  std::thread::id worker;
  int received = 0;
  loop.on_signals({SIGUSR1}, [&](int number) {
    received = number;
    loop.stop();
  });
  loop.run_in_background([&] { worker = std::this_thread::get_id(); }, [] { std::raise(SIGUSR1); });
  loop.run();
  EXPECT_NE(worker, std::this_thread::get_id());
  EXPECT_EQ(received, SIGUSR1);
}

}  // namespace
}  // namespace estafet::http
