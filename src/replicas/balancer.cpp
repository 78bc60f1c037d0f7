#include "replicas/balancer.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>

#include "base/recent_map.h"
#include "replicas/lease_directory.h"

namespace estafet {
namespace {

// A rank that caches a whole prompt is preferred until it has two sequences more than another. A hit counts in whole
// quarters, so that the few tokens which all prompts share draw nothing to one rank.
constexpr int kWorthOfFullHit = 4;
constexpr int kCostOfSequence = 2;
// About 16 MB for one rank.
constexpr int kMostGuessedBlocks = 1 << 18;

// One for each whole block of the prompt.
std::vector<uint64_t> block_keys(const Request& request, int block_size) {
  const TokenChain chain = prompt_chain(request);
  std::vector<uint64_t> keys(chain.size() / block_size);
  for (int block = 0; block < count_of(keys); ++block) keys[block] = chain.hash((block + 1) * block_size).low;
  return keys;
}

// What a rank's prefix cache is likely to hold, judging by the prompts that it was sent. A wrong guess costs time and
// never changes an answer.
class PrefixGuess {
 public:
  int matching_blocks(std::span<const uint64_t> keys) const {
    int blocks = 0;
    while (blocks < count_of(keys) && blocks_.contains(keys[blocks])) ++blocks;
    return blocks;
  }

  // As in the cache, a prompt's end is forgotten before its start.
  void remember(std::span<const uint64_t> keys, size_t capacity) {
    blocks_.set_capacity(capacity);
    for (const uint64_t key : std::views::reverse(keys)) blocks_.put(key, true);
  }

  void clear() { blocks_.clear(); }

 private:
  RecentMap<bool> blocks_{0};
};

void add_status(EngineStatus& sum, const EngineStatus& rank) {
  sum.running += rank.running;
  sum.waiting += rank.waiting;
  sum.held_pages += rank.held_pages;
  sum.total_pages += rank.total_pages;
  sum.held_host_pages += rank.held_host_pages;
  sum.usage = std::max(sum.usage, rank.usage);
  sum.host_usage = std::max(sum.host_usage, rank.host_usage);
  sum.kept = std::max(sum.kept, rank.kept);
  sum.leases += rank.leases;
  sum.drained = sum.drained && rank.drained;
  if (sum.failure.empty()) sum.failure = rank.failure;
}

// An id holds the rank and the rank's own id, so nothing is kept for a request.
class Balancer final : public Engine {
 public:
  Balancer(std::vector<std::unique_ptr<Engine>> ranks, BalancerOptions options, std::unique_ptr<Transport> transport)
      : ranks_(std::move(ranks)), options_(std::move(options)), histories_(ranks_.size()) {
    ESTAFET_CHECK(!ranks_.empty() && options_.transfer.has_value() == (transport != nullptr));
    if (options_.transfer) directory_.emplace(ranks_, *options_.transfer, std::move(transport));
  }

  RequestId submit(Request request, OutputSink sink) override {
    ESTAFET_CHECK(!request.rank || (*request.rank >= 0 && *request.rank < count_of(ranks_)));
    const auto keys = options_.prefix_caching ? block_keys(request, options_.block_size) : std::vector<uint64_t>();
    const bool offers_prompt = directory_ && request.offer && request.offer->handover == Handover::kPrompt;
    const std::string lease = offers_prompt ? request.offer->lease : std::string();

    const std::scoped_lock lock(mutex_);
    const int rank = request.rank ? *request.rank : choose(keys);
    Engine& engine = *ranks_[rank];
    const RequestId id = engine.submit(std::move(request), sink_of(rank, offers_prompt, std::move(sink)));
    if (offers_prompt) directory_->on_submitted(lease, rank);
    histories_[rank].last_chosen = ++submissions_;
    histories_[rank].cache.remember(keys, std::min(engine.status().total_pages, kMostGuessedBlocks));
    return id * ranks_.size() + rank;
  }

  void stop_choice(RequestId id, int choice) override { rank_of(id).stop_choice(id / ranks_.size(), choice); }
  void abort(RequestId id) override { rank_of(id).abort(id / ranks_.size()); }

  void decline(const FetchRequest& fetch) override { ranks_.front()->decline(fetch); }

  void decline(const OfferRequest& offer) override {
    for (const auto& rank : ranks_) rank->decline(offer);
    if (directory_ && offer.handover == Handover::kPrompt) directory_->on_declined(offer.lease);
  }

  void reset_prefix_cache() override {
    const std::scoped_lock lock(mutex_);
    for (const auto& rank : ranks_) rank->reset_prefix_cache();
    for (History& history : histories_) history.cache.clear();
  }

  EngineStatus status() const override {
    EngineStatus sum;
    for (const auto& rank : ranks_) add_status(sum, rank->status());
    return sum;
  }

  std::vector<EngineStatus> rank_statuses() const override {
    std::vector<EngineStatus> statuses;
    statuses.reserve(ranks_.size());
    for (const auto& rank : ranks_) statuses.push_back(rank->status());
    return statuses;
  }

  std::optional<Ticket> address() const override {
    return directory_ ? std::optional(directory_->address()) : std::nullopt;
  }

 private:
  struct History {
    PrefixGuess cache;
    uint64_t last_chosen = 0;
  };

  Engine& rank_of(RequestId id) const { return *ranks_[id % ranks_.size()]; }

  // In turn among equals.
  int choose(std::span<const uint64_t> keys) const {
    std::vector<std::tuple<bool, int, uint64_t>> costs;
    costs.reserve(ranks_.size());
    for (int rank = 0; rank < count_of(ranks_); ++rank) {
      const EngineStatus status = ranks_[rank]->status();
      const int hit = kWorthOfFullHit * histories_[rank].cache.matching_blocks(keys) / std::max(count_of(keys), 1);
      costs.emplace_back(!status.failure.empty(), kCostOfSequence * (status.running + status.waiting) - hit,
                         histories_[rank].last_chosen);
    }
    return static_cast<int>(std::ranges::min_element(costs) - costs.begin());
  }

  OutputSink sink_of(int rank, bool offers_prompt, OutputSink sink) const {
    std::optional<Ticket> head = offers_prompt && options_.push ? address() : std::nullopt;
    return [rank, head = std::move(head), sink = std::move(sink)](Output output) {
      output.rank = rank;
      if (head && output.ticket) {
        output.ticket->holder = head->holder;
        output.ticket->engine_id = head->engine_id;
        output.ticket->incarnation = head->incarnation;
      }
      sink(std::move(output));
    };
  }

  std::vector<std::unique_ptr<Engine>> ranks_;
  BalancerOptions options_;
  std::optional<LeaseDirectory> directory_;

  std::mutex mutex_;
  std::vector<History> histories_;
  uint64_t submissions_ = 0;
};

}  // namespace

std::unique_ptr<Engine> balance(std::vector<std::unique_ptr<Engine>> ranks, const BalancerOptions& options,
                                std::unique_ptr<Transport> transport) {
  return std::make_unique<Balancer>(std::move(ranks), options, std::move(transport));
}

}  // namespace estafet
