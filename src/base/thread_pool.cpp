#include "base/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <numeric>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

constexpr int kUnknownProcessor = -1;
constexpr auto kMoveInterval = std::chrono::milliseconds(2);

bool machine_is_busy() {
  double average = 0;
  int runnable = 0;
  std::ifstream("/proc/loadavg") >> average >> average >> average >> runnable;
  return runnable > sysconf(_SC_NPROCESSORS_ONLN);
}

// Long enough to bridge the gaps within a step, as waking a sleeper takes tens of microseconds. A large pool
// takes longer to wake, so it also spins through the gap between two steps.
constexpr auto kLeastSpinTime = std::chrono::microseconds(150);
constexpr auto kSpinTimePerThread = std::chrono::microseconds(16);
constexpr auto kMostSpinTime = std::chrono::microseconds(2000);
constexpr int kPausesPerCheck = 64;
// The system wakes threads one by one, so those that it has woken wake the rest.
constexpr int kWakesPerCall = 8;
// A claim takes this fraction of a share's rest: few claims, and small ones at the end.
constexpr int kClaimDivisor = 8;
// A share is claimed in pieces, so that one word holds the loop's number and what is gone from either end.
constexpr unsigned kPieceBits = 9;
constexpr uint64_t kMaxPieces = (1U << kPieceBits) - 1;
// Finished tasks are counted by teams of this many shares, since updates of one counter take turns, at up to a tenth
// of a microsecond each.
constexpr int kTeamShares = 8;
// A worker gives up after so many empty shares in a row, or looking for work would grow as the threads squared.
constexpr int kMaxMisses = 8;

thread_local const ThreadPool::Runner* diverted_to = nullptr;

// A stride that is coprime to `shares` visits each once. Near the golden section, any few steps are spread evenly.
int stride_for(int shares) {
  int stride = std::max(shares * 618 / 1000, 1);
  while (std::gcd(stride, shares) != 1) ++stride;
  return stride;
}

#if defined(__x86_64__)
constexpr uint64_t kFlushDenormalBits = 0x8040;
uint64_t float_control() { return __builtin_ia32_stmxcsr(); }
void set_float_control(uint64_t bits) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(bits)); }
void pause_briefly() { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushDenormalBits = uint64_t{1} << 24U;
uint64_t float_control() { return __builtin_arm_rsr64("fpcr"); }
void set_float_control(uint64_t bits) { __builtin_arm_wsr64("fpcr", bits); }
// YIELD does nothing on a core with one thread, and this makes a real pause.
void pause_briefly() { __builtin_arm_isb(/*full system*/ 15); }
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

ThreadSpacing::ThreadSpacing(int threads) : processors_(threads), next_attempts_(threads) {
  std::fill(processors_.begin(), processors_.end(), kUnknownProcessor);
}

void ThreadSpacing::arrive(int thread) {
  const int processor = sched_getcpu();
  if (processors_[thread] != processor) processors_[thread] = processor;
  const auto own = processors_.begin() + thread;
  if (processor == kUnknownProcessor || std::find(processors_.begin(), own, processor) == own) return;
  const Time now = Clock::now();
  if (now < next_attempts_[thread]) return;
  next_attempts_[thread] = now + kMoveInterval;
  move_to_free_processor();
  processors_[thread] = sched_getcpu();
}

void ThreadSpacing::move_to_free_processor() const {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t unused = allowed;
  for (const int processor : processors_) {
    if (processor != kUnknownProcessor) CPU_CLR(processor, &unused);
  }
  if (CPU_COUNT(&unused) == 0 || machine_is_busy()) return;
  if (sched_setaffinity(0, sizeof(unused), &unused) == 0) sched_setaffinity(0, sizeof(allowed), &allowed);
}

void ThreadPool::Signal::raise() {
  ++value_;
  wake_some();
}

void ThreadPool::Signal::wake_some() {
  if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, kWakesPerCall);
}

void ThreadPool::Signal::wait_for_change(uint32_t seen, Duration spin_time, bool yield) {
  if (value_ != seen) return;
  const Time deadline = Clock::now() + spin_time;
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
  wake_some();
}

// A thread that comes after its loop has ended finds all taken, or a later loop's number.
ThreadPool::Indices ThreadPool::Share::claim(uint64_t loop, Indices all, bool from_front) {
  const int64_t tasks = all.end - all.begin;
  if (tasks == 0) return {};
  const int64_t pieces = std::min<int64_t>(tasks, kMaxPieces);
  const auto task_at = [&](int64_t piece) {
    return all.begin + static_cast<int>(pieces == tasks ? piece : piece * tasks / pieces);
  };
  const uint64_t untouched = loop << (2 * kPieceBits);
  for (uint64_t seen = taken.load(); seen >> (2 * kPieceBits) <= loop;) {
    const uint64_t state = std::max(seen, untouched);
    const auto begin = static_cast<int64_t>((state >> kPieceBits) & kMaxPieces);
    const int64_t end = pieces - static_cast<int64_t>(state & kMaxPieces);
    if (begin == end) break;
    const int64_t count = std::max<int64_t>(1, (end - begin) / kClaimDivisor);
    if (taken.compare_exchange_weak(seen, state + (static_cast<uint64_t>(count) << (from_front ? kPieceBits : 0)))) {
      const int64_t first = from_front ? begin : end - count;
      return {task_at(first), task_at(first + count)};
    }
  }
  return {};
}

bool ThreadPool::Tally::add(int tasks, int total) {
  if (tasks == total) return true;
  if (finished.fetch_add(tasks) + tasks < total) return false;
  finished.store(0, std::memory_order_relaxed);
  return true;
}

ThreadPool::ThreadPool(int threads)
    : shares_(std::max(threads, 1)),
      teams_(ceil_div(size(), kTeamShares)),
      stride_(stride_for(size())),
      spin_time_(std::clamp(size() * kSpinTimePerThread, kLeastSpinTime, kMostSpinTime)) {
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

void ThreadPool::divert_loops(const Runner* runner) { diverted_to = runner; }

void ThreadPool::expect(Sweep sweep) {
  expected_memory_.store(reinterpret_cast<uintptr_t>(sweep.memory), std::memory_order_relaxed);
  expected_tasks_.store(sweep.tasks, std::memory_order_relaxed);
  expected_task_bytes_.store(sweep.task_bytes, std::memory_order_relaxed);
}

void ThreadPool::run(int count, Task task) {
  const FlushDenormals flush;
  if (diverted_to != nullptr) {
    (*diverted_to)(count, task);
    return;
  }
  if (count <= 1 || size() == 1) {
    for (int index = 0; index < count; ++index) task(index, 0);
    return;
  }
  ESTAFET_CHECK(!running_.exchange(true));
  const uint32_t finished_before = finished_.value();
  const Loop loop{loop_.load(std::memory_order_relaxed) + 1, count};
  spacing_.arrive(0);
  loop_.store(0, std::memory_order_relaxed);
  task_ = task;
  count_.store(count, std::memory_order_release);
  loop_.store(loop.number, std::memory_order_release);
  started_.raise();
  // The workers may all be asleep or held up, so the caller looks at every share.
  int share = 0;
  do {
    drain(loop, share, 0);
    share = (share + stride_) % size();
  } while (share != 0 && finished_.value() == finished_before);
  // Yielding here would hand a whole time slice to another process, for a wait of microseconds.
  finished_.wait_for_change(finished_before, spin_time_, /*yield=*/false);
  running_.store(false, std::memory_order_release);
  if (!failed_) return;
  failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

int ThreadPool::first_task(int count, int share) const {
  return static_cast<int>(ceil_div<int64_t>(int64_t{share} * count, size()));
}

void ThreadPool::serve(int thread) {
  pthread_setname_np(pthread_self(), "estafet-compute");
  const FlushDenormals flush;
  Fetched fetched;
  for (uint32_t seen = started_.value(); !stopping_; seen = started_.value()) {
    spacing_.arrive(thread);
    // If the number changes meanwhile, the count may be another loop's, whose signal is then still to be seen.
    const Loop loop{loop_.load(), count_.load()};
    if (loop.number != 0 && loop_ == loop.number) work(loop, thread);
    fetch_ahead(thread, seen, fetched);
    started_.wait_for_change(seen, spin_time_, /*yield=*/true);
  }
}

// Stops when the next loop starts. A prefetch cannot fault, so a sweep that is gone or half written does no harm.
void ThreadPool::fetch_ahead(int thread, uint32_t seen, Fetched& fetched) const {
  constexpr int kLine = 64;
  constexpr int kSecondLevel = 2;
  const int tasks = expected_tasks_;
  const int64_t task_bytes = expected_task_bytes_;
  const int first = first_task(tasks, thread);
  const uintptr_t start = expected_memory_ + first * task_bytes;
  const int64_t bytes = std::min<int64_t>((first_task(tasks, thread + 1) - first) * task_bytes, kFetchAheadBytes);
  if (start != fetched.start) fetched = {start, 0};
  for (; fetched.bytes < bytes && started_.value() == seen; fetched.bytes += kLine) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(start + fetched.bytes), 0, kSecondLevel);
  }
}

void ThreadPool::work(Loop loop, int thread) {
  int share = thread;
  int misses = 0;
  do {
    misses = drain(loop, share, thread) ? 0 : misses + 1;
    share = (share + stride_) % size();
  } while (share != thread && misses < kMaxMisses && loop_ == loop.number);
}

// False if the share had no task left.
bool ThreadPool::drain(Loop loop, int share, int thread) {
  const Indices all{first_task(loop.count, share), first_task(loop.count, share + 1)};
  const auto claim = [&] { return shares_[share].claim(loop.number, all, /*from_front=*/share == thread); };
  int done = 0;
  for (Indices claimed = claim(); claimed.begin < claimed.end; claimed = claim()) {
    run_claimed(claimed, thread);
    done += claimed.end - claimed.begin;
  }
  if (done == 0) return false;
  const int team = share / kTeamShares;
  const int team_tasks =
      first_task(loop.count, std::min((team + 1) * kTeamShares, size())) - first_task(loop.count, team * kTeamShares);
  if (teams_[team].add(done, team_tasks) && all_teams_.add(team_tasks, loop.count)) finished_.raise();
  return true;
}

void ThreadPool::run_claimed(Indices indices, int thread) {
  if (failed_) return;
  try {
    const Task task = task_;
    for (int index = indices.begin; index < indices.end; ++index) task(index, thread);
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
}

}  // namespace estafet
