// Free roles beside the best fixed split and beside unsplit instances, in simulated time.
//
//   role_simulator [--free-only] [SITE [LOAD [SEED [SHARE]]]]
//       100 instances. SITE is cpu, gpu, mixed or all. LOAD is swing, prompts, replies, chat or all. SHARE is of the
//       fleet's capacity.
//   role_simulator replay < TRACE
//       The instances and the requests that bench/roles.py writes.
//
// It prints a line of JSON for each result.

#include <cmath>
#include <cstdio>
#include <iostream>
#include <map>
#include <string>

#include "simulated_fleet.h"

namespace estafet::router::simulation {
namespace {

constexpr int kInstances = 100;
constexpr double kPromptSpread = 0.5;  // lengths are log-normal
constexpr double kReplySpread = 0.7;
constexpr double kSpeedSpread = 0.1;
constexpr double kStreamedShare = 0.8;

// Medians.
struct Lengths {
  double prompt = 0;
  double reply = 0;
};

struct Site {
  std::string name;
  std::vector<Hardware> hardware;  // those that are better at prompts come first
  Targets targets;
  double phase_seconds = 0;
  Lengths prompts;
  Lengths replies;
  Lengths chat;
};

Hardware slowed(Hardware hardware, double memory, double arithmetic) {
  const StepCosts& costs = hardware.costs;
  hardware.costs = {costs.step * memory, costs.stream * arithmetic, costs.context_token * memory,
                    costs.prompt_token * arithmetic, costs.attended_token * arithmetic};
  return hardware;
}

std::vector<Site> make_sites() {
  // KV moves at the 1.9 GB/s of docs/performance.md, and between GPUs at 25 GB/s. The caches are of 16 and 52 GiB.
  const Hardware cpu{kTypicalCpuCosts, {.cache_tokens = 150'000}, 60e-6};
  const Hardware gpu{kTypicalGpuCosts, {.on_gpu = true, .step_tokens = 2048, .cache_tokens = 380'000}, 6e-6};
  // A small card for the CPUs' model, with 4 times their bandwidth and 16 times their arithmetic.
  const Hardware card =
      slowed({cpu.costs, {.on_gpu = true, .step_tokens = 2048, .cache_tokens = 100'000}, 60e-6}, 1.0 / 4, 1.0 / 16);
  std::vector<Hardware> mixed(kInstances, cpu);
  std::fill_n(mixed.begin(), kInstances / 10, card);
  return {{"cpu", std::vector(kInstances, cpu), {30, 0.1}, 600, {2048, 64}, {128, 512}, {512, 128}},
          {"gpu", std::vector(kInstances, gpu), {1, 0.03}, 60, {4096, 64}, {256, 512}, {1024, 256}},
          {"mixed", mixed, {30, 0.1}, 600, {2048, 64}, {128, 512}, {512, 128}}};
}

// The requests a second that the site could serve with no chance in its traffic, if it were split just right, even
// through an instance. Also how many instances then prefill.
std::pair<double, int> ideal_rate(const Site& site, const Lengths& lengths) {
  const auto mean = [](double median, double spread, int power) {
    return std::pow(median, power) * std::exp(power * power * spread * spread / 2);
  };
  const PromptWork prompt{mean(lengths.prompt, kPromptSpread, 1), mean(lengths.prompt, kPromptSpread, 2) / 2};
  const double reply = mean(lengths.reply, kReplySpread, 1);
  const double context = prompt.tokens + mean(lengths.reply, kReplySpread, 2) / reply / 2;
  std::vector<std::pair<double, double>> rates;
  double replies = 0;
  for (const auto& [costs, capacity, transfer] : site.hardware) {
    const double streams =
        std::min({(site.targets.token_gap - costs.step) / (costs.stream + costs.context_token * context),
                  static_cast<double>(capacity.max_streams), static_cast<double>(capacity.cache_tokens) / context});
    rates.emplace_back(1 / (costs.of_prompts(prompt) + costs.step * prompt.tokens / capacity.step_tokens),
                       streams / costs.of_streams(streams, streams * context) / reply);
    replies += rates.back().second;
  }
  double prompts = 0;
  for (int index = 0;; ++index) {
    const auto [own_prompts, own_replies] = rates[index];
    const double share = (replies - prompts) / (own_prompts + own_replies);
    if (share <= 1) return {prompts + share * own_prompts, index + 1};
    prompts += own_prompts;
    replies -= own_replies;
  }
}

std::vector<Arrival> draw_arrivals(const Site& site, const std::vector<Lengths>& phases, double share,
                                   std::mt19937_64& random) {
  const auto draw = [&](double median, double spread) {
    return std::max(2, static_cast<int>(std::lognormal_distribution(std::log(median), spread)(random)));
  };
  std::vector<Arrival> arrivals;
  for (double begin = 0; const Lengths& lengths : phases) {
    std::exponential_distribution pause(share * ideal_rate(site, lengths).first);
    double time = begin + pause(random);
    while (time < begin + site.phase_seconds) {
      arrivals.push_back({time, draw(lengths.prompt, kPromptSpread), draw(lengths.reply, kReplySpread),
                          std::bernoulli_distribution(kStreamedShare)(random)});
      time += pause(random);
    }
    begin += site.phase_seconds;
  }
  return arrivals;
}

struct Best {
  int good = -1;
  Layout layout;
};

class Contest {
 public:
  Contest(Site site, const std::vector<Lengths>& phases, uint64_t seed, double share)
      : site_(std::move(site)), seed_(seed) {
    std::mt19937_64 random(seed);
    arrivals_ = draw_arrivals(site_, phases, share, random);
    for (const Lengths& lengths : phases) ideal_prefills_.push_back(ideal_rate(site_, lengths).second);
    for (Hardware& hardware : site_.hardware) {
      const double factor = std::uniform_real_distribution(1 - kSpeedSpread, 1 + kSpeedSpread)(random);
      hardware = slowed(hardware, factor, factor);
    }
  }

  int requests() const { return count_of(arrivals_); }

  int good(const Layout& layout) const {
    const std::vector<Timing> timings = SimulatedFleet(site_.hardware, layout, site_.targets, seed_).run(arrivals_);
    return static_cast<int>(
        std::ranges::count_if(timings, [&](const Timing& own) { return own.meets(site_.targets); }));
  }

  Best unsplit() const {
    Best best;
    for (const bool by_costs : {true, false}) consider({Layout::Kind::kUnsplit, 0, by_costs}, best);
    return best;
  }

  // Climbs from the ideal split of each phase, with either balancing.
  Best fixed_split() const {
    Best best;
    for (const bool by_costs : {true, false}) {
      std::map<int, int> tried;
      const auto score = [&](int prefills) {
        if (prefills < 1 || prefills >= kInstances) return -1;
        if (!tried.contains(prefills)) tried[prefills] = consider({Layout::Kind::kFixed, prefills, by_costs}, best);
        return tried[prefills];
      };
      for (int prefills : ideal_prefills_) {
        for (int stride = 4; stride > 0;) {
          const int better =
              score(prefills - stride) > score(prefills + stride) ? prefills - stride : prefills + stride;
          if (score(better) > score(prefills)) {
            prefills = better;
          } else {
            stride /= 4;
          }
        }
      }
    }
    return best;
  }

 private:
  int consider(const Layout& layout, Best& best) const {
    const int count = good(layout);
    if (count > best.good) best = {count, layout};
    return count;
  }

  Site site_;
  uint64_t seed_;
  std::vector<Arrival> arrivals_;
  std::vector<int> ideal_prefills_;
};

void print_baseline(const char* name, const Best& best) {
  std::printf(R"(, "%s": %d, "%s_by": "%s")", name, best.good, name, best.layout.by_costs ? "costs" : "requests");
  if (best.layout.prefills > 0) std::printf(R"(, "prefills": %d)", best.layout.prefills);
}

bool compare(const std::string& site_name, const std::string& load_name, uint64_t seed, double share, bool free_only) {
  bool found = false;
  for (const Site& site : make_sites()) {
    const std::vector<std::pair<std::string, std::vector<Lengths>>> loads = {
        {"swing", {site.prompts, site.replies, site.prompts, site.replies}},
        {"prompts", {site.prompts}},
        {"replies", {site.replies}},
        {"chat", {site.chat}}};
    for (const auto& [name, phases] : loads) {
      if ((site_name != "all" && site_name != site.name) || (load_name != "all" && load_name != name)) continue;
      found = true;
      const Contest contest(site, phases, seed, share);
      std::printf(R"({"site": "%s", "load": "%s", "requests": %d, "free": %d)", site.name.c_str(), name.c_str(),
                  contest.requests(), contest.good({}));
      if (!free_only) {
        print_baseline("fixed", contest.fixed_split());
        print_baseline("unsplit", contest.unsplit());
      }
      std::puts("}");
      std::fflush(stdout);
    }
  }
  return found;
}

// The trace has: free, fixed or unsplit; the two targets; the number of instances, and for each its five costs and
// that of a transfer; and each request's time, prompt and reply.
bool replay() {
  std::string kind;
  Targets targets;
  size_t instances = 0;
  if (!(std::cin >> kind >> targets.first_token >> targets.token_gap >> instances) || instances < 2) return false;
  std::vector<Hardware> hardware(instances);
  for (auto& [costs, capacity, transfer] : hardware) {
    std::cin >> costs.step >> costs.stream >> costs.context_token >> costs.prompt_token >> costs.attended_token >>
        transfer;
  }
  std::vector<Arrival> arrivals;
  for (Arrival next; std::cin >> next.time >> next.prompt_tokens >> next.reply_tokens;) arrivals.push_back(next);
  Layout layout;
  if (kind == "fixed") layout = {Layout::Kind::kFixed, count_of(hardware) / 2, false};
  if (kind == "unsplit") layout = {Layout::Kind::kUnsplit, 0, false};
  for (const Timing& timing : SimulatedFleet(hardware, layout, targets, 1).run(arrivals)) {
    std::printf("{\"first_token\": %g, \"token_gap\": %g, \"split\": %d}\n", timing.first_token, timing.token_gap,
                timing.was_split ? 1 : 0);
  }
  return !arrivals.empty();
}

}  // namespace
}  // namespace estafet::router::simulation

int main(int argc, char** argv) {
  using namespace estafet::router::simulation;
  std::vector<std::string> words(argv, argv + argc);
  const bool free_only = std::erase(words, "--free-only") > 0;
  const auto argument = [&](size_t index, const char* usual) { return index < words.size() ? words[index] : usual; };
  const uint64_t seed = std::strtoull(argument(3, "1").c_str(), nullptr, 10);
  const double share = std::strtod(argument(4, "0.85").c_str(), nullptr);
  if (argument(1, "") == "replay"
          ? replay()
          : share > 0 && compare(argument(1, "all"), argument(2, "all"), seed, share, free_only)) {
    return 0;
  }
  std::fputs("usage: role_simulator [cpu|gpu|mixed|all [swing|prompts|replies|chat|all [SEED [SHARE]]]], or replay\n",
             stderr);
  return 1;
}
