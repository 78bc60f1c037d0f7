#include "cluster/sharded_engine.h"

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "cluster/crew.h"
#include "cluster/remote_cells.h"
#include "engine/engine_thread.h"

namespace estafet {
namespace {

// What the engines of one server share.
class Head final : public RankListener {
 public:
  Head(const Topology& topology, std::vector<Member> members) : topology_(topology), group_(std::move(members)) {
    for (int first = 0; first < topology.replicas; first += topology.replicas_in_step()) {
      crews_.emplace_back(group_, topology, Range{first, first + topology.replicas_in_step()});
    }
  }
  ~Head() override { stop(); }

  RankGroup& group() { return group_; }
  Crew& crew_of(int replica) { return crews_[replica / topology_.replicas_in_step()]; }

  void run(std::vector<EngineBase*> engines) {
    engines_ = std::move(engines);
    group_.report_to(*this);
    for (auto first = engines_.begin(); Crew& crew : crews_) {
      const auto last = first + topology_.replicas_in_step();
      crew.start({std::exchange(first, last), last});
    }
  }

  void stop() {
    group_.disband();
    for (Crew& crew : crews_) crew.stop();
  }

  void on_step_done(int rank, std::vector<EntryResult> results) override {
    crew_of(topology_.replica_of(rank)).on_step_done(rank, std::move(results));
  }

  void on_report(int rank, const CourierReport& report) override {
    engines_[topology_.replica_of(rank)]->on_report(report);
  }

  void on_failure(const std::string& reason) override {
    for (EngineBase* engine : engines_) engine->fail_all(reason);
  }

  bool is_busy() const override {
    return std::ranges::any_of(engines_, [](const EngineBase* engine) {
      const EngineStatus status = engine->status();
      return !status.drained || status.held_pages > 0;
    });
  }

 private:
  Topology topology_;
  RankGroup group_;
  std::deque<Crew> crews_;
  std::vector<EngineBase*> engines_;
};

class ShardedEngine final : public EngineBase {
 public:
  ShardedEngine(std::shared_ptr<Head> head, int replica, Range ranks, std::unique_ptr<RemoteCells> cells,
                ReplicaSetup setup)
      : EngineBase(cells->layout(), setup.options, *setup.observer, std::move(setup.transport), &Clock::now),
        head_(std::move(head)),
        crew_(head_->crew_of(replica)),
        ranks_(ranks),
        cells_(std::move(cells)) {
    if (!setup.options.transfer) return;
    transfers_ = repeat_on_thread(
        "estafet-kv", [this] { return pump(); }, [this](const std::string& reason) { head_->group().end(reason); });
  }

  ~ShardedEngine() override {
    head_->stop();
    stop();
  }

  CellAccess& cells() override { return *cells_; }

 private:
  void on_possible_step() override { crew_.wake(); }
  void discard(bool staged, int pool, Range pages) override {
    head_->group().send_later(ranks_, control::Discard{staged, pool, pages});
  }
  void give_order(CourierOrder order) override { head_->group().send(ranks_, std::move(order)); }

  std::shared_ptr<Head> head_;
  Crew& crew_;
  Range ranks_;
  std::unique_ptr<RemoteCells> cells_;
  std::jthread transfers_;
};

}  // namespace

std::vector<std::unique_ptr<Engine>> start_sharded_engines(const Topology& topology, std::vector<Member> members,
                                                           const std::vector<control::Start>& starts,
                                                           std::vector<ReplicaSetup> replicas, Duration patience) {
  const auto head = std::make_shared<Head>(topology, std::move(members));
  const std::vector<Endpoint> couriers = head->group().start(starts, patience);
  std::vector<std::unique_ptr<Engine>> engines;
  std::vector<EngineBase*> driven;
  for (int replica = 0; ReplicaSetup& setup : replicas) {
    const Range ranks = topology.ranks_of({replica, replica + 1});
    auto cells = std::make_unique<RemoteCells>(head->group(), ranks, setup.options.geometry);
    for (int rank = 0; rank < ranks.size() && setup.options.transfer; ++rank) {
      setup.options.transfer->workers.push_back({couriers[ranks.begin + rank], cells->heads_of(rank)});
    }
    auto engine = std::make_unique<ShardedEngine>(head, replica++, ranks, std::move(cells), std::move(setup));
    driven.push_back(engine.get());
    engines.push_back(std::move(engine));
  }
  head->run(std::move(driven));
  return engines;
}

}  // namespace estafet
