#include "base/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

// Long enough to bridge the gaps within a step, as waking a sleeper takes tens of microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(150);
constexpr int kPausesPerCheck = 64;
// A claim takes this fraction of a share's rest: few claims, and small ones at the end.
constexpr int kClaimDivisor = 8;

#if defined(__x86_64__)
constexpr uint64_t kFlushDenormalBits = 0x8040;
uint64_t float_control() { return __builtin_ia32_stmxcsr(); }
void set_float_control(uint64_t bits) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(bits)); }
void pause_briefly() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushDenormalBits = uint64_t{1} << 24U;
uint64_t float_control() { return __builtin_arm_rsr64("fpcr"); }
void set_float_control(uint64_t bits) { __builtin_arm_wsr64("fpcr", bits); }
void pause_briefly() { __builtin_arm_yield(); }
#else
#error "Estafet runs on x86-64 and AArch64"
#endif

// Denormals are slow, and the bfloat16 instructions flush them in any mode.
class FlushDenormals {
 public:
  FlushDenormals() { set_float_control(saved_ | kFlushDenormalBits); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { set_float_control(saved_); }

 private:
  uint64_t saved_ = float_control();
};

}  // namespace

void ThreadPool::Signal::raise() {
  ++value_;
  if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, std::numeric_limits<int>::max());
}

void ThreadPool::Signal::wait_for_change(uint32_t seen, bool yield) {
  const Time deadline = Clock::now() + kSpinTime;
  do {
    for (int i = 0; i < kPausesPerCheck; ++i) {
      if (value_ != seen) return;
      pause_briefly();
    }
    if (yield) std::this_thread::yield();
  } while (Clock::now() < deadline);
  ++sleepers_;
  while (value_ == seen) syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, seen, nullptr);
  --sleepers_;
}

// A thread that arrives late may claim from a later loop than the one that woke it, which is as good.
ThreadPool::Indices ThreadPool::Share::claim(bool from_front) {
  Indices rest = unclaimed.load();
  while (rest.begin < rest.end) {
    const int count = std::max(1, (rest.end - rest.begin) / kClaimDivisor);
    const int cut = from_front ? rest.begin + count : rest.end - count;
    const Indices front{rest.begin, cut};
    const Indices back{cut, rest.end};
    if (unclaimed.compare_exchange_weak(rest, from_front ? back : front)) return from_front ? front : back;
  }
  return {};
}

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::kUnavailable, "cannot start {} threads ({}): ask for fewer with --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  started_.raise();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const Task& task) {
  const FlushDenormals flush;
  if (count <= 1 || size() == 1) {
    for (int index = 0; index < count; ++index) task(index, 0);
    return;
  }
  ESTAFET_CHECK(unfinished_.exchange(count) == 0);
  task_ = &task;
  const uint32_t finished_before = finished_.value();
  const auto share_begin = [&](int64_t thread) { return static_cast<int>(ceil_div<int64_t>(thread * count, size())); };
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].unclaimed.store({share_begin(thread), share_begin(thread + 1)}, std::memory_order_release);
  }
  spacing_.arrive(0);
  started_.raise();
  work(0);
  // Yielding here would hand a whole time slice to another process, for a wait of microseconds.
  finished_.wait_for_change(finished_before, /*yield=*/false);
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::serve(int thread) {
  pthread_setname_np(pthread_self(), "estafet-compute");
  const FlushDenormals flush;
  for (uint32_t seen = started_.value(); !stopping_; seen = started_.value()) {
    spacing_.arrive(thread);
    work(thread);
    started_.wait_for_change(seen, /*yield=*/true);
  }
}

void ThreadPool::work(int thread) {
  for (int step = 0; step < size(); ++step) {
    Share& share = shares_[(thread + step) % size()];
    const bool own = step == 0;
    for (Indices claimed = share.claim(own); claimed.begin < claimed.end; claimed = share.claim(own)) {
      run_claimed(claimed, thread);
    }
  }
}

void ThreadPool::run_claimed(Indices indices, int thread) {
  if (!failed_) {
    try {
      const Task& task = *task_;
      for (int index = indices.begin; index < indices.end; ++index) task(index, thread);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }
  const int count = indices.end - indices.begin;
  if (unfinished_.fetch_sub(count) == count) finished_.raise();
}

}  // namespace estafet
