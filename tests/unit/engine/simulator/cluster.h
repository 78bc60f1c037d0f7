#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "engine/drafting/model_drafters.h"
#include "engine/local_engine.h"
#include "engine/simulator/erring_drafter.h"
#include "engine/simulator/fake_masks.h"
#include "engine/simulator/fake_network.h"
#include "engine/simulator/fake_storage.h"
#include "engine/simulator/hashing_model.h"

namespace estafet {

struct Tally final : EngineObserver {
  void count(EngineCounter counter, int64_t amount) override { totals[counter] += amount; }
  int64_t operator[](EngineCounter counter) { return totals[counter]; }

  std::map<EngineCounter, int64_t> totals;
  int64_t placeholders = 0;
  int64_t image_rows = 0;
  HashingModel::HeadRows head_rows;
};

// Real instances on fake time, a fake network and the hashing model, all on one thread.
class Cluster {
 public:
  struct Member {
    EngineOptions options;
    uint64_t weights = 0;
    size_t payload_bytes = 0;
    int incarnation = 0;
    std::unique_ptr<HashingModel> model;
    std::unique_ptr<Drafter> drafter;
    std::unique_ptr<LocalEngine> engine;
    FakeTierRunner* tier_runner = nullptr;  // the engine's, if it has tiers
    FakeMasks* masks = nullptr;
    bool stepping = false;
    bool pumping = false;
    bool at_tier_tasks = false;
    Time paused_until;
  };

  explicit Cluster(uint64_t seed, HashingLayers model_layers = dense_layers())
      : layers(std::move(model_layers)), dice(seed), network(dice, now) {}

  // An instance that takes rows ahead has one of two heads, or else 0.
  static int head_of(const EngineOptions& options) {
    const int rows_ahead = options.scheduler().rows_ahead;
    return rows_ahead > 0 ? 1 + rows_ahead % 2 : 0;
  }

  Member& add(const EngineOptions& options, uint64_t weights = 0, size_t payload_bytes = 512) {
    members.push_back({.options = options, .weights = weights, .payload_bytes = payload_bytes});
    restart(count_of(members) - 1);
    return members.back();
  }

  // As after kill -9: the same address, and nothing else.
  void restart(int index) {
    Member& member = members[index];
    member.engine.reset();
    std::unique_ptr<Transport> transport;
    if (auto& transfer = member.options.transfer) {
      transfer->engine_id = "engine" + std::to_string(index);
      transfer->incarnation = std::to_string(++member.incarnation);
      transfer->identity = std::to_string(member.weights);
      transport = network.attach(index + 1, member.payload_bytes);
    }
    if (auto& tiers = member.options.tiers) {
      tiers->identity = std::to_string(member.weights);
      tiers->start_runner = [this, &member](EngineLock lock) {
        auto tasks = std::make_unique<FakeTierRunner>(std::move(lock), dice, now);
        member.tier_runner = tasks.get();
        return tasks;
      };
    }
    member.options.start_mask_maker = [this, &member](DeliverMask deliver) {
      auto masks = std::make_unique<FakeMasks>(std::move(deliver), dice);
      member.masks = masks.get();
      return masks;
    };
    member.model = std::make_unique<HashingModel>(layers, member.weights, [this] { meanwhile(); });
    if (member.options.overlap) member.model->device().make_lazy();
    if (const int head = head_of(member.options); head != 0) {
      member.model->add_head(head, tally.head_rows);
      member.drafter = std::make_unique<HeadDrafter>(*member.model->draft_head(), [] { return Time{}; });
    } else if (member.options.speculation) {
      member.drafter = std::make_unique<ErringDrafter>(layers, drafting, dice);
    }
    member.engine = std::make_unique<LocalEngine>(
        *member.model, member.options, tally, std::move(transport), [this] { return now; }, member.drafter.get());
  }

  // The driver does one thing.
  bool advance_driver(Member& member) const {
    if (member.paused_until > now || member.stepping) return false;
    member.stepping = true;
    const bool advanced = member.engine->driver().advance();
    member.stepping = false;
    return advanced;
  }

  // Until a step has been collected.
  void run_step(Member& member) const {
    const StepDriver& driver = member.engine->driver();
    for (int before = 0; driver.rounds_in_flight() >= before;) {
      before = driver.rounds_in_flight();
      if (!advance_driver(member)) return;
    }
  }

  void run_device(Member& member, int operations) const {
    if (member.paused_until > now || member.stepping) return;
    member.stepping = true;
    member.model->device().run(operations);
    member.stepping = false;
  }

  void make_masks(Member& member, int most = 1000) const {
    if (member.paused_until <= now) member.masks->make(most);
  }

  void pump(Member& member) const {
    if (member.paused_until > now || !member.options.transfer || member.pumping) return;
    member.pumping = true;
    member.engine->pump();
    member.pumping = false;
  }

  void run_tier_tasks(Member& member, int most = 1000) const {
    if (member.paused_until > now || member.tier_runner == nullptr || member.at_tier_tasks) return;
    member.at_tier_tasks = true;
    while (most-- > 0 && member.tier_runner->run_one(disk->hangs)) {
    }
    member.at_tier_tasks = false;
  }

  // Everyone gets a turn.
  void round(Duration duration = std::chrono::milliseconds(20)) {
    now += duration;
    for (Member& member : members) {
      make_masks(member);
      run_step(member);
      pump(member);
      run_tier_tasks(member);
    }
  }

  HashingLayers layers;
  bool takes_images = false;  // never with a head, whose rows are checked against the tokens alone
  ErringDrafter::Options drafting;
  Dice dice;
  Time now = Time{} + std::chrono::hours(1);
  FakeNetwork network;
  std::shared_ptr<FakeDisk> disk = std::make_shared<FakeDisk>();  // which members may share
  Tally tally;
  std::function<void()> meanwhile = [] {};
  std::deque<Member> members;
};

// One request on one instance, and all that came of it.
struct Leg {
  void submit(Cluster& cluster, int index, Request request) {
    member = index;
    incarnation = cluster.members[index].incarnation;
    unfinished = request.offer && request.offer->handover == Handover::kPrompt ? 1 : request.choices;
    choices.resize(request.choices);
    id = cluster.members[index].engine->submit(std::move(request), [this](Output output) {
      if (output.sample) choices[output.choice].push_back(*output.sample->score);
      if (!output.prompt_scores.empty()) prompt_scores = std::move(output.prompt_scores);
      if (output.ticket) ticket = output.ticket;
      if (output.finish != FinishReason::kNone) --unfinished;
      if (output.error) unfinished = 0;
      error = output.error;
      cached_tokens = output.cached_tokens;
    });
  }

  bool submitted() const { return member >= 0; }
  bool finished() const { return submitted() && unfinished == 0; }
  bool lost(const Cluster& cluster) const {
    return submitted() && !finished() && cluster.members[member].incarnation != incarnation;
  }

  int member = -1;
  int incarnation = 0;
  RequestId id = 0;
  int unfinished = 0;
  std::vector<std::vector<TokenScore>> choices;
  std::vector<TokenScore> prompt_scores;
  std::optional<Ticket> ticket;
  std::optional<Error> error;
  int cached_tokens = 0;
};

}  // namespace estafet
