#include "net/ucc_world.h"

#include <sched.h>
#include <ucc/api/ucc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <utility>

#include "base/blocked_signals.h"
#include "base/error.h"
#include "net/ucx_context.h"

namespace estafet::net {
namespace {

// UCC has no descriptor to sleep on. A nap is this fraction of the wait so far, which bounds the time that it can lose.
constexpr int kNapDivisor = 8;
constexpr Duration kLongestNap = std::chrono::milliseconds(2);

void require_ucc(ucc_status_t status, const char* action) {
  if (status != UCC_OK) fail(ErrorKind::kUnavailable, "UCC cannot {}: {}", action, ucc_status_string(status));
}

template <typename Test>
ucc_status_t wait_for_ranks(ucc_context_h context, Duration eager_wait, const Test& test) {
  const Time start = Clock::now();
  while (true) {
    ucc_context_progress(context);
    if (const ucc_status_t status = test(); status <= UCC_OK) return status;
    const Duration waited = Clock::now() - start;
    if (waited < eager_wait) {
      sched_yield();
    } else {
      std::this_thread::sleep_for(std::min(waited / kNapDivisor, kLongestNap));
    }
  }
}

// What one rank sends to, or receives from, each of the others.
struct Pieces {
  explicit Pieces(size_t ranks) : counts(ranks), offsets(ranks) {}

  void set(int rank, std::span<const int64_t> edges, int piece) {
    offsets[rank] = edges[piece];
    counts[rank] = edges[piece + 1] - edges[piece];
  }

  ucc_coll_buffer_info_v_t in(const std::byte* buffer) {
    return {const_cast<std::byte*>(buffer), counts.data(), offsets.data(), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
  }

  std::vector<ucc_count_t> counts;
  std::vector<ucc_aint_t> offsets;
};

class PairPipe final : public Pipe {
 public:
  explicit PairPipe(Collective& pair) : pair_(pair) {}

  void send(std::span<const std::byte> message) override {
    pair_.all_to_all(message, std::array<int64_t, 3>{0, 0, std::ssize(message)}, {}, kNothing);
  }

  void receive(std::span<std::byte> message) override {
    pair_.all_to_all({}, kNothing, message, std::array<int64_t, 3>{0, std::ssize(message), std::ssize(message)});
  }

 private:
  static constexpr std::array<int64_t, 3> kNothing{};

  Collective& pair_;
};

ucc_status_t gather_addresses(void* own, void* all, size_t size, void* exchange, void** /*request*/) {
  try {
    const std::string bytes = (*static_cast<AddressExchange*>(exchange))({static_cast<const char*>(own), size});
    bytes.copy(static_cast<char*>(all), bytes.size());
    return UCC_OK;
  } catch (const std::exception&) {  // it must not unwind through UCC
    return UCC_ERR_NO_RESOURCE;
  }
}

}  // namespace

// Both collectives are UCC's pairwise all-to-all. It takes one hop, where a ring would need each rank to be running
// once for every other.
class UccWorld::Group final : public Collective {
 public:
  Group(Duration eager_wait, int id, std::vector<int> ranks, int rank)
      : eager_wait_(eager_wait),
        id_(id),
        ranks_(std::move(ranks)),
        rank_(rank),
        sent_(ranks_.size()),
        received_(ranks_.size()) {}

  void form(ucc_context_h context) {
    context_ = context;
    const ucc_team_params_t params{
        .mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_EP_MAP |
                UCC_TEAM_PARAM_FIELD_ID,
        .ep = static_cast<uint64_t>(rank_),
        .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
        .ep_map = {.type = UCC_EP_MAP_ARRAY, .ep_num = ranks_.size(), .array = {ranks_.data(), sizeof(int)}},
        .id = static_cast<uint64_t>(id_)};
    require_ucc(ucc_team_create_post(&context_, 1, &params, &team_), "start a group");
    require_ucc(wait_for_ranks(context_, {}, [this] { return ucc_team_create_test(team_); }), "form a group");
    // UCX connects on first use, and a rank that cannot be reached should stop start-up.
    std::vector<std::byte> greetings(ranks_.size());
    std::vector<int64_t> edges(ranks_.size() + 1);
    std::iota(edges.begin(), edges.end(), 0);
    all_gather(greetings, edges);
  }

  int rank() const override { return rank_; }
  int size() const override { return count_of(ranks_); }

  void all_gather(std::span<std::byte> data, std::span<const int64_t> edges) override {
    for (int other = 0; other < size(); ++other) {
      sent_.set(other, edges, rank_);
      received_.set(other, edges, other);
    }
    exchange(data.data(), data.data());
  }

  void all_to_all(std::span<const std::byte> sent, std::span<const int64_t> sent_edges, std::span<std::byte> received,
                  std::span<const int64_t> received_edges) override {
    for (int other = 0; other < size(); ++other) {
      sent_.set(other, sent_edges, other);
      received_.set(other, received_edges, other);
    }
    std::ranges::copy(sent.subspan(sent_.offsets[rank_], sent_.counts[rank_]),
                      received.begin() + received_edges[rank_]);
    exchange(sent.data(), received.data());
  }

 private:
  void exchange(const std::byte* sent, std::byte* received) {
    sent_.counts[rank_] = received_.counts[rank_] = 0;
    ucc_coll_args_t arguments{.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                              .coll_type = UCC_COLL_TYPE_ALLTOALLV,
                              .src = {.info_v = sent_.in(sent)},
                              .dst = {.info_v = received_.in(received)},
                              .flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT};
    ucc_coll_req_h request = nullptr;
    require_ucc(ucc_collective_init(&arguments, &request, team_), "prepare a collective");
    require_ucc(ucc_collective_post(request), "start a collective");
    require_ucc(wait_for_ranks(context_, eager_wait_, [&] { return ucc_collective_test(request); }),
                "reach the other ranks");
    ucc_collective_finalize(request);
  }

  ucc_context_h context_ = nullptr;
  Duration eager_wait_;
  int id_;
  std::vector<int> ranks_;  // UCC keeps pointing into it
  int rank_;
  ucc_team_h team_ = nullptr;
  Pieces sent_;
  Pieces received_;
};

void UccWorld::confine_to(const Interface& interface, bool spans_hosts) {
  prepare_ucx(interface);
  if (!spans_hosts) {
    std::string transports = transports_without_tcp(std::getenv("UCX_TLS"));
    if (!transports.starts_with('^')) transports += transports.empty() ? "sysv" : ",sysv";
    setenv("UCC_UCX_TLS", transports.c_str(), /*replace=*/1);
  }
  for (const auto& [name, value] : collective_ucx_settings(interface)) {
    // A transport reads only the plain spelling, which gives the KV's context the value that it has anyway.
    setenv(((name.starts_with("TCP_") ? "UCX_" : "UCC_UCX_") + name).c_str(), value.c_str(), /*replace=*/0);
  }
  for (const auto& [name, value] : {std::pair{"UCC_TLS", "ucp"},
                                    {"UCC_TL_UCP_TUNE", "alltoallv:@pairwise"},
                                    {"UCC_TL_UCP_ALLTOALLV_PAIRWISE_NUM_POSTS", "0"},
                                    {"UCC_TL_UCP_USE_TOPO", "n"},
                                    {"UCC_THROTTLE_PROGRESS", "0"}}) {
    setenv(name, value, /*replace=*/0);
  }
}

UccWorld::UccWorld(int rank, int size, Duration eager_wait) : rank_(rank), size_(size), eager_wait_(eager_wait) {}

UccWorld::~UccWorld() = default;

Collective& UccWorld::add_group(int id, std::vector<int> ranks) {
  const auto own = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
  ESTAFET_CHECK(own < count_of(ranks));
  return *groups_.emplace_back(std::make_unique<Group>(eager_wait_, id, std::move(ranks), own));
}

void UccWorld::connect(AddressExchange exchange) {
  if (groups_.empty()) return;
  exchange_ = std::move(exchange);
  const BlockedSignals blocked;
  ucc_lib_config_h library_config = nullptr;
  require_ucc(ucc_lib_config_read(nullptr, nullptr, &library_config), "read its settings");
  const ucc_lib_params_t library_params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_SINGLE};
  ucc_lib_h library = nullptr;
  require_ucc(ucc_init(&library_params, library_config, &library), "start");
  ucc_lib_config_release(library_config);

  ucc_context_config_h config = nullptr;
  require_ucc(ucc_context_config_read(library, nullptr, &config), "read its settings");
  const auto done = [](void* /*request*/) { return UCC_OK; };
  const ucc_context_params_t params{
      .mask = UCC_CONTEXT_PARAM_FIELD_OOB,
      .oob = {gather_addresses, done, done, &exchange_, static_cast<uint32_t>(size_), static_cast<uint32_t>(rank_)}};
  require_ucc(ucc_context_create(library, &params, config, &context_),
              "connect the ranks (check VLLM_HOST_IP and any UCX_* and UCC_* variables)");
  ucc_context_config_release(config);
  for (const auto& group : groups_) group->form(context_);
}

void UccWorld::progress() {
  if (context_ != nullptr) ucc_context_progress(context_);
}

std::unique_ptr<Pipe> make_pipe(Collective& pair) { return std::make_unique<PairPipe>(pair); }

}  // namespace estafet::net
