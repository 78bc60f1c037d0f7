#include "cluster/sharded_engine.h"

#include <algorithm>
#include <deque>
#include <thread>
#include <utility>

#include "cluster/remote_cells.h"
#include "cluster/remote_executor.h"
#include "engine/engine_thread.h"

namespace estafet {
namespace {

// What steps some replicas together.
struct StepGroup {
  StepGroup(RankGroup& ranks, const Topology& topology, Range replicas, bool overlap)
      : executor(ranks, topology, replicas, overlap, [this] { thread.wake(); }) {}

  RemoteExecutor executor;
  std::optional<StepDriver> driver;  // once the engines exist
  DriverThread thread;
};

// What the engines of one server share.
class Head final : public RankListener {
 public:
  Head(const Topology& topology, std::vector<Member> members, const SchedulerOptions& scheduling)
      : topology_(topology), scheduling_(scheduling), group_(std::move(members)) {
    for (int first = 0; first < topology.replicas; first += topology.replicas_in_step()) {
      step_groups_.emplace_back(group_, topology, Range{first, first + topology.replicas_in_step()},
                                scheduling.overlap);
    }
  }
  ~Head() override { stop(); }

  RankGroup& group() { return group_; }
  StepGroup& step_group_of(int replica) { return step_groups_[replica / topology_.replicas_in_step()]; }

  void run(std::vector<EngineBase*> engines) {
    engines_ = std::move(engines);
    group_.report_to(*this);
    for (auto first = engines_.begin(); StepGroup& steps : step_groups_) {
      const auto last = first + topology_.replicas_in_step();
      steps.driver.emplace(std::vector(std::exchange(first, last), last), steps.executor, scheduling_);
      steps.thread.start(*steps.driver, [this](const std::string& reason) { group_.end(reason); });
    }
  }

  void stop() {
    group_.disband();
    for (StepGroup& steps : step_groups_) steps.thread.stop();
  }

  void on_step_done(int rank, std::vector<EntryResult> results) override {
    step_group_of(topology_.replica_of(rank)).executor.on_step_done(rank, std::move(results));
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
  SchedulerOptions scheduling_;
  RankGroup group_;
  std::deque<StepGroup> step_groups_;
  std::vector<EngineBase*> engines_;
};

class ShardedEngine final : public EngineBase {
 public:
  ShardedEngine(std::shared_ptr<Head> head, int replica, Range ranks, std::unique_ptr<RemoteCells> cells,
                ReplicaSetup setup)
      : EngineBase(cells->layout(), setup.options, *setup.observer, std::move(setup.transport), &Clock::now),
        head_(std::move(head)),
        steps_(head_->step_group_of(replica).thread),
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
  void on_possible_step() override { steps_.wake(); }
  void discard(bool staged, int pool, Range pages) override {
    head_->group().send_later(ranks_, control::Discard{staged, pool, pages});
  }
  void give_order(CourierOrder order) override { head_->group().send(ranks_, std::move(order)); }

  std::shared_ptr<Head> head_;
  DriverThread& steps_;
  Range ranks_;
  std::unique_ptr<RemoteCells> cells_;
  std::jthread transfers_;
};

}  // namespace

std::vector<std::unique_ptr<Engine>> start_sharded_engines(const Topology& topology, std::vector<Member> members,
                                                           const std::vector<control::Start>& starts,
                                                           std::vector<ReplicaSetup> replicas, Duration patience) {
  const auto head = std::make_shared<Head>(topology, std::move(members), replicas.front().options.scheduler());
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
