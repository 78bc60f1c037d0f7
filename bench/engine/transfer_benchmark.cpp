// Moves a prompt's KV between two processes as the engine does, checksum included, and compares the rate with a plain
// socket's and with memcpy's. Usage: transfer_benchmark [ROUNDS]

#include <fmt/format.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/mapped_memory.h"
#include "cache/copy_run.h"
#include "net/ucx_transport.h"
#include "transfer/planner.h"
#include "transfer/progress.h"

namespace estafet {
namespace {

// Qwen3-0.6B's cache in bfloat16.
constexpr int kLayers = 28;
constexpr int kHeads = 8;
constexpr int kTileTokens = 16;
constexpr int64_t kCellBytes = 4096;
constexpr int kTokens = 2048;
constexpr size_t kPromptBytes = kCellBytes * kLayers * 2 * kHeads * (kTokens / kTileTokens);

// A cache with a quarter more pages than the prompt needs, which has them in random order.
struct Cache {
  explicit Cache(int block_size) {
    std::vector<Part> parts;
    for (int layer = 0; layer < kLayers; ++layer) {
      for (const char* name : {"key", "value"}) parts.push_back({layer, name, kHeads, kTileTokens, true, kCellBytes});
    }
    const int needed = kTokens / block_size;
    table.resize(needed + needed / 4);
    std::iota(table.begin(), table.end(), 0);
    std::shuffle(table.begin(), table.end(), std::mt19937(block_size));
    layout = make_layout(parts, {block_size, count_of(table)});
    memory = MappedMemory(layout.bytes);
    for (size_t at = 0; at < memory.size(); at += sizeof(uint64_t)) {
      const uint64_t word = mix64(at + block_size);
      std::memcpy(memory.data() + at, &word, sizeof word);
    }
  }

  CacheView view() const { return {&layout, {&table, 1}}; }
  const std::byte* cell(int part, int row, int head) const {
    return memory.data() + layout.placements[part].cell_offset(table, row, head);
  }

  CacheLayout layout;
  PageTable table;
  MappedMemory memory;
};

bool hold_the_same_prompt(const Cache& a, const Cache& b) {
  for (const auto& [part, rows, heads] : missing_slices(a.layout, {0, kTokens})) {
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int head = 0; head < kHeads; ++head) {
        if (std::memcmp(a.cell(part, row, head), b.cell(part, row, head), kCellBytes) != 0) return false;
      }
    }
  }
  return true;
}

struct Way {
  const char* name;
  bool over_socket;
  const char* secret = "";
};

constexpr Way kWays[] = {{"TCP", true}, {"TCP with a secret", true, "any will do"}, {"UCX shared memory", false}};

// Either end of a link. A parcel's header is its slices, and an empty message says that all have arrived.
class Side : public TransportListener {
 public:
  Side(const Cache& cache, const Way& way) : cache_(cache), secret_(way.secret) {}

  Transport& transport() { return *transport_; }

  void wait_for_link() {
    while (!link_) transport_->poll(*this, Duration::max());
  }

  void send_prompt() {
    TransferProgress progress(cache_.layout, {0, kTokens}, {});
    const auto all_rows = [](const Part&) { return kTokens; };
    for (done_ = false; !done_;) {
      const bool can_send = !progress.complete() && transport_->has_room(*link_);
      if (can_send) {
        const auto slices = progress.next_slices(all_rows, static_cast<int64_t>(transport_->preferred_payload_bytes()));
        progress.advance(slices);
        transport_->send(*link_, {reinterpret_cast<const char*>(slices.data()), slices.size() * sizeof(Slice)},
                         parcel_bytes(cache_.layout, slices), [&](std::byte* payload) {
                           copy_runs(plan_packing(cache_.view(), slices), cache_.memory.data(), payload);
                         });
      }
      transport_->poll(*this, can_send ? Duration::zero() : Duration::max());
    }
  }

  void receive_prompt() {
    while (received_bytes_ < kPromptBytes) transport_->poll(*this, Duration::max());
    received_bytes_ = 0;
    transport_->send(*link_, {});
  }

 private:
  void on_link_up(LinkId link) override { link_ = link; }

  void on_message(LinkId /*link*/, std::string_view header, std::span<const std::byte> payload) override {
    done_ = header.empty();
    if (done_) return;
    std::vector<Slice> slices(header.size() / sizeof(Slice));
    std::memcpy(slices.data(), header.data(), header.size());
    copy_runs(plan_unpacking(cache_.view(), slices), payload.data(), cache_.memory.data());
    received_bytes_ += payload.size();
  }

  void on_link_down(LinkId /*link*/, const std::string& reason) override {
    if (!done_) fail(ErrorKind::kUnavailable, "{}", reason);
  }

  const Cache& cache_;
  std::string secret_;
  std::unique_ptr<Transport> transport_ = make_ucx_transport({.secret = secret_});
  std::optional<LinkId> link_;
  size_t received_bytes_ = 0;
  bool done_ = false;
};

std::pair<FileDescriptor, FileDescriptor> loopback_connection() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const FileDescriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  FileDescriptor near(socket(AF_INET, SOCK_STREAM, 0));
  if (bind(listener.get(), generic, length) != 0 || listen(listener.get(), 1) != 0 ||
      getsockname(listener.get(), generic, &length) != 0 || connect(near.get(), generic, length) != 0) {
    fail(ErrorKind::kUnavailable, "cannot connect over loopback: {}", system_error_text());
  }
  return {std::move(near), FileDescriptor(accept(listener.get(), nullptr, nullptr))};
}

void write_socket(const FileDescriptor& socket, const void* data, size_t bytes) {
  if (std::cmp_not_equal(send(socket.get(), data, bytes, MSG_NOSIGNAL), bytes)) {
    fail(ErrorKind::kUnavailable, "the other process has gone");
  }
}

void read_socket(const FileDescriptor& socket, void* data, size_t bytes) {
  if (std::cmp_not_equal(recv(socket.get(), data, bytes, MSG_WAITALL), bytes)) {
    fail(ErrorKind::kUnavailable, "the other process has gone");
  }
}

// Each round, takes the prompt over the link and then, for a comparison that needs it, over the socket.
void run_receiver(const Cache& source, const FileDescriptor& socket, int rounds, const Way& way) {
  const Cache cache(64);
  Side side(cache, way);
  const int port = side.transport().endpoint().port;
  write_socket(socket, &port, sizeof port);
  side.wait_for_link();
  for (int round = 0; round < rounds; ++round) {
    side.receive_prompt();
    const bool intact = round > 0 || hold_the_same_prompt(source, cache);
    write_socket(socket, &intact, 1);
    read_socket(socket, cache.memory.data(), way.over_socket ? kPromptBytes : 1);
    write_socket(socket, &intact, 1);
  }
}

double gigabytes_per_second(const std::function<void()>& move_prompt) {
  const Time start = Clock::now();
  move_prompt();
  return kPromptBytes / to_seconds(Clock::now() - start) / 1e9;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void run_sender(const Cache& cache, const FileDescriptor& socket, int rounds, const Way& way) {
  const bool over_socket = way.over_socket;
  const MappedMemory copy(kPromptBytes);
  if (!over_socket) std::memset(copy.data(), 1, copy.size());
  Side side(cache, way);
  int port = 0;
  read_socket(socket, &port, sizeof port);
  side.transport().connect(1, {"127.0.0.1", port});
  side.wait_for_link();
  const auto await_receiver = [&] {
    bool intact = false;
    read_socket(socket, &intact, 1);
    if (!intact) fail(ErrorKind::kInternal, "the cache that arrived differs from the one sent");
  };
  const auto send_plainly = [&](size_t bytes) {
    write_socket(socket, cache.memory.data(), bytes);
    await_receiver();
  };
  std::vector<double> ours;
  std::vector<double> plain;
  for (int round = 0; round < rounds; ++round) {
    ours.push_back(gigabytes_per_second([&] { side.send_prompt(); }));
    await_receiver();
    if (over_socket) {
      plain.push_back(gigabytes_per_second([&] { send_plainly(kPromptBytes); }));
    } else {
      plain.push_back(gigabytes_per_second([&] { std::memcpy(copy.data(), cache.memory.data(), kPromptBytes); }));
      send_plainly(1);
    }
  }
  fmt::print("{:<18} {:5.2f} GB/s   {:<12} {:5.2f} GB/s   {:3.0f}%\n", way.name, median(ours),
             over_socket ? "plain socket" : "memcpy", median(plain), 100 * median(ours) / median(plain));
}

// Instances have cores of their own. Left alone, the system tends to put two processes that wake each other on one.
void keep_to_half(const cpu_set_t& usable, int half) {
  cpu_set_t kept = usable;
  const int count = CPU_COUNT(&usable);
  for (int cpu = 0, seen = 0; count > 1 && seen < count; ++cpu) {
    if (CPU_ISSET(cpu, &usable) && 2 * seen++ / count != half) CPU_CLR(cpu, &kept);
  }
  sched_setaffinity(0, sizeof kept, &kept);
}

void compare(const Cache& source, const cpu_set_t& cpus, int rounds, const Way& way) {
  way.over_socket ? setenv("UCX_TLS", "tcp", 1) : unsetenv("UCX_TLS");
  auto [near, far] = loopback_connection();
  std::fflush(stdout);
  const pid_t receiver = fork();
  if (receiver < 0) fail(ErrorKind::kUnavailable, "cannot start a process: {}", system_error_text());
  keep_to_half(cpus, receiver == 0 ? 1 : 0);
  if (receiver == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    run_receiver(source, far, rounds, way);
    _exit(0);
  }
  far = {};
  run_sender(source, near, rounds, way);
  waitpid(receiver, nullptr, 0);
}

}  // namespace
}  // namespace estafet

int main(int argc, char** argv) {
  using namespace estafet;
  try {
    const int rounds = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 15;
    if (argc > 2 || rounds < 1) fail(ErrorKind::kInvalid, "usage: transfer_benchmark [ROUNDS]");
    fmt::print("{} MiB of KV, from pages of 16 tokens to pages of 64; medians of {} rounds\n", kPromptBytes >> 20U,
               rounds);
    const Cache source(16);
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (const Way& way : kWays) compare(source, cpus, rounds, way);
    return 0;
  } catch (const Error& error) {
    fmt::print(stderr, "transfer_benchmark: {}\n", error.what());
    return 1;
  }
}
