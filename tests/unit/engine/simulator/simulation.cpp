#include "engine/simulator/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "engine/simulator/random_setup.h"
#include "engine/simulator/solo_run.h"

namespace estafet {
namespace {

using namespace std::chrono_literals;

constexpr int kClients = 10;
constexpr int kActions = 400;
constexpr uint64_t kOtherWeights = 1000;

enum class Route : uint8_t { kPlain, kPull, kPush };

// A caller and the router in front of it.
struct Client {
  Request request;
  Route route = Route::kPlain;
  int prefill_member = 0;
  int decode_member = 0;
  std::string lease;
  std::optional<Ticket> earlier_turn;
  bool wrong_prompt = false;
  Leg prefill;
  Leg decode;
  bool left = false;
  std::optional<int> stopped_choice;
};

class Simulation {
 public:
  Simulation(Scenario scenario, uint64_t seed) : scenario_(scenario), cluster_(seed), dice_(cluster_.dice) {
    if (!dice_.one_in(4)) cluster_.layers = random_layers(dice_);
    cluster_.drafting = {.context = dice_.between(40, 300), .wrong_one_in = dice_.between(2, 12)};
    same_head_ = can_have_a_head(cluster_.layers) && dice_.one_in(8);
    cluster_.takes_images = !same_head_ && dice_.one_in(3);
    takes_adapters_ = dice_.one_in(4);
    const int members = scenario == Scenario::kAlone ? 1 : 3;
    for (int index = 0; index < members; ++index) {
      const bool odd = hostile() && index == 0 && dice_.one_in(10);
      cluster_.add(random_options(scenario, cluster_, same_head_), odd ? kOtherWeights : 0,
                   size_t{64} << dice_.between(1, 6));
    }
    cluster_.meanwhile = [this] {
      if (disturbed_ && dice_.one_in(3)) act();
    };
  }

  void run(Tally& tally) {
    for (int action = 0; action < kActions; ++action) act();
    disturbed_ = false;
    cluster_.network.heal();
    for (int round = 0; round < 5000 && !settled(); ++round) {
      cluster_.round(40ms);
      for (Client& client : clients_) advance(client);
    }
    ASSERT_TRUE(settled()) << "a request hangs, or a page is lost";
    for (const Client& client : clients_) check(client);
    // A tier may lose a head's entry and keep the model's.
    const auto has_tiers = [](const Cluster::Member& member) { return member.options.tiers.has_value(); };
    if (same_head_ && std::ranges::none_of(cluster_.members, has_tiers)) EXPECT_EQ(cluster_.tally.head_rows.blank, 0);
    tally.head_rows.exact += cluster_.tally.head_rows.exact;
    tally.head_rows.blank += cluster_.tally.head_rows.blank;
    for (const auto& [counter, total] : cluster_.tally.totals) tally.count(counter, total);
    for (const Cluster::Member& member : cluster_.members) {
      tally.placeholders += member.model->placeholders();
      tally.image_rows += member.model->image_rows();
    }
  }

 private:
  bool hostile() const { return scenario_ == Scenario::kHostile; }
  LocalEngine& engine(int member) { return *cluster_.members[member].engine; }
  int any_member() { return dice_.between(0, count_of(cluster_.members) - 1); }
  // Member 0 may have other weights, so it never answers a client.
  int decode_member() { return scenario_ == Scenario::kAlone ? 0 : dice_.between(hostile() ? 1 : 2, 2); }

  void act() {
    cluster_.now += dice_.milliseconds(10);
    Cluster::Member& member = cluster_.members[any_member()];
    const int roll = dice_.between(0, 99);
    if (roll < 20) {
      cluster_.run_step(member);
    } else if (roll < 30) {
      cluster_.advance_driver(member);
    } else if (roll < 35) {
      cluster_.run_device(member, dice_.between(1, 12));
    } else if (roll < 40) {
      cluster_.make_masks(member, dice_.between(1, 4));
    } else if (roll < 75) {
      cluster_.pump(member);
      cluster_.run_tier_tasks(member, dice_.between(0, 8));
    } else if (roll < 79) {
      if (clients_.size() < kClients) add_client();
    } else if (roll < 97) {
      if (!clients_.empty()) advance(clients_[dice_.between(0, count_of(clients_) - 1)]);
    } else if (roll < 98) {
      if (!clients_.empty()) leave(clients_[dice_.between(0, count_of(clients_) - 1)]);
    } else if (hostile()) {
      cause_fault();
    }
    if (!clients_.empty() && dice_.one_in(100)) stop_a_choice(clients_[dice_.between(0, count_of(clients_) - 1)]);
    if (dice_.one_in(40)) disturb_tiers(member);
  }

  // A disk that hangs may do so to the end.
  void disturb_tiers(Cluster::Member& member) {
    FakeDisk& disk = *cluster_.disk;
    const int roll = dice_.between(0, 9);
    if (roll == 0) disk.hangs = !disk.hangs;
    if (roll == 1) disk.is_full = !disk.is_full;
    if (roll == 2 || roll == 3) disk.spoil_one(dice_);
    if (roll > 3 && member.options.tiers) member.engine->reset_prefix_cache();
  }

  void cause_fault() {
    const int index = any_member();
    Cluster::Member& member = cluster_.members[index];
    const int roll = dice_.between(0, 6);
    if (roll <= 1) cluster_.network.break_link();
    if (roll == 2) cluster_.network.silence_link();
    if (roll == 3) cluster_.network.delay_link(dice_.milliseconds(2500));
    if (roll == 4) member.paused_until = cluster_.now + dice_.milliseconds(1500);
    if (roll == 5 && !member.stepping && !member.pumping && !member.at_tier_tasks) cluster_.restart(index);
    if (roll == 6) member.engine->reset_prefix_cache();
  }

  // Prompts share prefixes, and some go on from an earlier answer.
  void choose_prompt(Client& client, const Client* earlier) {
    std::vector<TokenId>& prompt = client.request.prompt;
    if (earlier != nullptr) {
      prompt = earlier->request.prompt;
      if (earlier->decode.finished() && earlier->decode.ticket) {
        client.earlier_turn = earlier->decode.ticket;
        for (const TokenScore& score : earlier->decode.choices[0]) prompt.push_back(score.chosen.token);
      }
      if (dice_.one_in(3)) prompt.resize(dice_.between(1, count_of(prompt)));
    }
    for (int count = dice_.between(prompt.empty() ? 1 : 0, 60); count > 0; --count) {
      prompt.push_back(dice_.between(0, HashingModel::kVocabulary - 1));
    }
    prompt.resize(std::min(count_of(prompt), kLongestPrompt));
  }

  // A prompt keeps the places of an earlier one's images, but some of the pictures differ.
  void choose_images(Request& request, const Client* earlier) {
    std::vector<PromptImage>& images = request.images;
    if (earlier != nullptr) images = earlier->request.images;
    const int begin = (images.empty() ? 0 : images.back().tokens.end) + dice_.between(0, 30);
    images.push_back({.tokens = {begin, begin + dice_.between(1, kLongestImage)}, .is_mutual = dice_.one_in(2)});
    // As in a chat, text follows an image whose tokens see each other.
    std::erase_if(images, [&](const PromptImage& image) {
      return image.tokens.end + (image.is_mutual ? 1 : 0) > count_of(request.prompt);
    });
    for (PromptImage& image : images) {
      if (image.picture && !dice_.one_in(4)) continue;
      const auto shade = static_cast<uint8_t>(dice_.between(0, 2));
      image.columns = image.tokens.size();
      image.digest = fmt::format("{} {}", image.columns, shade);
      image.picture = std::make_shared<Picture>(Picture{{image.columns, 1}, {shade}});
    }
  }

  void add_client() {
    const bool follows = !clients_.empty() && dice_.one_in(2);
    const Client* earlier = follows ? &clients_[dice_.between(0, count_of(clients_) - 1)] : nullptr;
    Client& client = clients_.emplace_back();
    client.request = {.choices = dice_.one_in(4) ? dice_.between(2, 4) : 1,
                      .max_tokens = dice_.between(0, kMostTokens),
                      .stop_tokens = {0},
                      .sampling = {.temperature = dice_.one_in(2) ? 0.0F : 1.0F,
                                   .frequency_penalty = 0.5F,
                                   .seed = clients_.size(),
                                   .logprobs = 0},
                      .priority = dice_.between(-1, 1),
                      .cache_salt = dice_.one_in(8) ? "salt" : ""};
    if (dice_.one_in(10)) client.request.prompt_logprobs = 1;
    if (dice_.one_in(4)) {
      client.request.constraints.assign(client.request.choices, std::make_shared<HashingConstraint>());
    }
    choose_prompt(client, earlier);
    if (cluster_.takes_images) choose_images(client.request, earlier);
    if (takes_adapters_ && !dice_.one_in(4)) {
      client.request.adapter = std::make_shared<Adapter>(Adapter{.digest = std::to_string(dice_.between(1, 3))});
    }
    client.route = scenario_ == Scenario::kAlone ? Route::kPlain : static_cast<Route>(dice_.between(0, 2));
    client.prefill_member = hostile() ? any_member() : dice_.between(0, 1);
    client.decode_member = decode_member();
    // A plain request beside a prefill leg is what gets the leg preempted.
    if (scenario_ == Scenario::kOrderly && client.route == Route::kPlain) client.decode_member = any_member();
    client.lease = "lease" + std::to_string(clients_.size());
    client.wrong_prompt = hostile() && dice_.one_in(10);
    if (!hostile()) client.earlier_turn.reset();
    advance(client);
  }

  void send_prefill(Client& client) {
    Request request = client.request;
    request.offer = {.lease = client.lease};
    if (client.earlier_turn) request.fetch = {.ticket = *client.earlier_turn, .handover = Handover::kConversation};
    if (client.wrong_prompt) {
      TokenId& token = request.prompt[dice_.between(0, count_of(request.prompt) - 1)];
      token = (token + 1) % HashingModel::kVocabulary;
    }
    client.prefill.submit(cluster_, client.prefill_member, std::move(request));
  }

  std::optional<FetchRequest> fetch_for(const Client& client) {
    if (client.route == Route::kPush) {
      Ticket ticket = *engine(client.prefill_member).address();
      ticket.lease = client.lease;
      return FetchRequest{.ticket = ticket, .may_precede_offer = true};
    }
    if (client.prefill.ticket) return FetchRequest{.ticket = *client.prefill.ticket};
    return std::nullopt;
  }

  void send_decode(Client& client, std::optional<FetchRequest> fetch) {
    Request request = client.request;
    request.fetch = std::move(fetch);
    if (dice_.one_in(2)) request.offer = {.lease = client.lease + "/turn", .handover = Handover::kConversation};
    for (const std::vector<TokenScore>& choice : client.decode.choices) {
      std::vector<TokenId>& resumed = request.resumed_output.emplace_back();
      for (const TokenScore& score : choice) resumed.push_back(score.chosen.token);
    }
    client.decode.submit(cluster_, client.decode_member, std::move(request));
  }

  void advance(Client& client) {
    if (client.left) return;
    const bool prefill_due = client.route != Route::kPlain && !client.prefill.submitted();
    const bool decode_due = !client.decode.submitted() && (client.route != Route::kPull || client.prefill.finished() ||
                                                           client.prefill.lost(cluster_));
    if (prefill_due && (!decode_due || dice_.one_in(2))) {
      send_prefill(client);
    } else if (decode_due) {
      send_decode(client, fetch_for(client));
    } else if (client.decode.lost(cluster_)) {
      client.decode_member = decode_member();
      send_decode(client, std::nullopt);
    }
  }

  // As at a stop string.
  void stop_a_choice(Client& client) {
    const Leg& leg = client.decode;
    if (client.stopped_choice || !leg.submitted() || leg.finished() || leg.lost(cluster_)) return;
    const int choice = dice_.between(0, client.request.choices - 1);
    if (leg.choices[choice].empty()) return;
    client.stopped_choice = choice;
    engine(leg.member).stop_choice(leg.id, choice);
  }

  // In an orderly run both sides hear of it. In a hostile one, some leases are left to run out.
  void leave(Client& client) {
    if (client.left || client.decode.finished()) return;
    client.left = true;
    for (const Leg* leg : {&client.prefill, &client.decode}) {
      if (leg->submitted() && !leg->lost(cluster_) && !leg->finished()) engine(leg->member).abort(leg->id);
    }
    if (hostile() && dice_.one_in(2)) return;
    const std::optional<FetchRequest> fetch = fetch_for(client);
    if (fetch && !client.decode.submitted()) engine(client.decode_member).decline(*fetch);
  }

  bool settled() {
    const bool answered = std::ranges::all_of(clients_, [&](const Client& client) {
      const bool prefilled =
          client.route == Route::kPlain || client.prefill.finished() || client.prefill.lost(cluster_);
      return client.left || (client.decode.finished() && prefilled);
    });
    return answered && std::ranges::all_of(cluster_.members, [](const Cluster::Member& member) {
             const EngineStatus status = member.engine->status();
             return status.drained && status.running + status.waiting + status.leases == 0 &&
                    status.held_pages + status.held_host_pages == 0;
           });
  }

  void check(const Client& client) {
    const Leg& answer = client.decode;
    if (!answer.submitted()) return;
    const auto& transfer = cluster_.members[answer.member].options.transfer;
    EXPECT_TRUE(!answer.error || !transfer->recompute_on_failure) << answer.error->what();
    EXPECT_LE(answer.cached_tokens, count_of(client.request.prompt));
    const bool whole = answer.finished() && !answer.error;
    SoloRun solo(client.request, cluster_.layers);
    for (int choice = 0; choice < count_of(solo.choices); ++choice) {
      if (!whole || client.stopped_choice == choice) solo.choices[choice].resize(answer.choices[choice].size());
      EXPECT_TRUE(answer.choices[choice] == solo.choices[choice]) << "wrong tokens for " << client.lease;
    }
    EXPECT_TRUE(!whole || answer.prompt_scores == solo.prompt_scores) << "wrong prompt scores for " << client.lease;
  }

  Scenario scenario_;
  std::deque<Client> clients_;
  Cluster cluster_;
  Dice& dice_;
  bool same_head_ = false;  // on every member
  bool takes_adapters_ = false;
  bool disturbed_ = true;
};

}  // namespace

void simulate(Scenario scenario, uint64_t seed, Tally& tally) { Simulation(scenario, seed).run(tally); }

}  // namespace estafet
