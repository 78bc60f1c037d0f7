#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <queue>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "router/roles/dispatcher.h"
#include "scheduler/pacer.h"

// Instances in simulated time, behind the router's own Dispatcher. They schedule as the Scheduler does, with its own
// Pacer, and the router knows of them only what their own CostMeters report once a second. There is no prefix cache,
// and no preemption: a sequence waits until it fits, and may then grow past the cache.
namespace estafet::router::simulation {

struct Hardware {
  StepCosts costs;
  Capacity capacity;
  double transfer_seconds_per_token = 0;
};

struct Arrival {
  double time = 0;
  int prompt_tokens = 0;
  int reply_tokens = 0;
  bool is_streamed = true;
};

struct Timing {
  double first_token = 0;
  double token_gap = 0;
  bool was_split = false;

  bool meets(const Targets& targets) const {
    return first_token <= targets.first_token && token_gap <= targets.token_gap;
  }
};

struct Layout {
  enum class Kind : uint8_t { kFree, kFixed, kUnsplit };

  Kind kind = Kind::kFree;
  int prefills = 0;  // the first instances, if the roles are fixed
  // Otherwise the instance with the fewest requests is chosen, as the router does among fixed roles.
  bool by_costs = true;
};

class SimulatedFleet {
 public:
  SimulatedFleet(const std::vector<Hardware>& hardware, const Layout& layout, const Targets& targets, uint64_t seed)
      : layout_(layout), dispatcher_({.targets = targets}, [this] { return now_; }), random_(seed) {
    for (int index = 0; index < count_of(hardware); ++index) {
      const Role fixed = index < layout.prefills ? Role::kPrefill : Role::kDecode;
      Server& server = servers_.emplace_back(hardware[index], layout.kind == Layout::Kind::kFixed ? fixed : Role::kAny);
      server.hardware.capacity.transfers = layout.kind != Layout::Kind::kUnsplit;
      server.ledger.set_capacity(server.hardware.capacity);
      everyone_.push_back({&server.ledger});
    }
  }

  // `arrivals` are in the order of their times. Every one is served to its end.
  std::vector<Timing> run(const std::vector<Arrival>& arrivals) {
    for (const Arrival& arrival : arrivals) {
      run_until(arrival.time);
      now_ = arrival.time;
      place(calls_.emplace_back(arrival));
    }
    run_until(1e300);
    std::vector<Timing> timings;
    timings.reserve(calls_.size());
    for (const Call& call : calls_) timings.push_back(call.timing);
    return timings;
  }

 private:
  // For a leg's HTTP, and the messages that open a transfer.
  static constexpr double kHandoverSeconds = 0.002;
  static constexpr double kStepJitter = 0.15;

  struct Call {
    explicit Call(const Arrival& request) : arrival(request) {}

    RequestSize size() const { return {.tokens = arrival.prompt_tokens}; }

    Arrival arrival;
    Timing timing;
    int server = 0;
    int computed = 0;
    std::optional<Booking> booking;
  };

  template <typename T>
  using LeastFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

  struct Server {
    Server(const Hardware& machine, Role role) : hardware(machine), ledger(role) {}

    Hardware hardware;
    Ledger ledger;
    Pacer pacer;
    CostMeter meter;
    double next_report = 0;
    int requests = 0;
    uint64_t last_chosen = 0;

    std::deque<Call*> prompts;
    std::deque<Call*> fetched;
    std::vector<Call*> starting;                    // fetched, and in the step that gives their first token
    LeastFirst<std::pair<int64_t, Call*>> streams;  // by their last step
    int64_t steps = 0;
    int64_t context = 0;  // of the streams
    int64_t prompt_tokens_held = 0;
    int prompts_held = 0;
    double copying_seconds = 0;  // that transfers take from its next step
    bool is_stepping = false;
  };

  // A call's KV has reached the server, or without a call the server's step has ended.
  struct Event {
    double time = 0;
    int server = 0;
    Call* call = nullptr;

    bool operator>(const Event& other) const { return time > other.time; }
  };

  void run_until(double time) {
    while (!events_.empty() && events_.top().time <= time) {
      const Event event = events_.top();
      events_.pop();
      now_ = event.time;
      if (event.call != nullptr) {
        servers_[event.server].fetched.push_back(event.call);
      } else {
        end_step(event.server);
      }
      begin_step(event.server);
    }
  }

  int least_busy(int begin, int end) {
    const auto best = std::ranges::min_element(servers_.begin() + begin, servers_.begin() + end, {},
                                               [](const Server& s) { return std::pair(s.requests, s.last_chosen); });
    best->last_chosen = ++choices_;
    return static_cast<int>(best - servers_.begin());
  }

  void place(Call& call) {
    Placement placement;
    if (layout_.by_costs) {
      placement = dispatcher_.place_request(everyone_, call.size(), /*has_all=*/true);
    } else if (layout_.kind == Layout::Kind::kFixed && call.arrival.prompt_tokens >= Options{}.split_threshold) {
      placement.prefill = least_busy(0, layout_.prefills);
    } else {
      placement.server = least_busy(layout_.prefills, count_of(servers_));
    }
    call.timing.was_split = placement.prefill.has_value();
    send(call, placement.prefill.value_or(placement.server),
         placement.prefill ? Booking::Kind::kPrompt : Booking::Kind::kWhole);
    servers_[call.server].prompts.push_back(&call);
    begin_step(call.server);
  }

  void send(Call& call, int index, Booking::Kind kind) {
    call.server = index;
    ++servers_[index].requests;
    if (layout_.by_costs) {
      call.booking.emplace(dispatcher_, everyone_[index], kind, call.size(), call.arrival.is_streamed);
    }
  }

  void hand_over(Call& call) {
    const int holder = call.server;
    --servers_[holder].requests;
    call.booking.reset();
    int index = 0;
    if (layout_.by_costs) {
      others_ = everyone_;
      others_.erase(others_.begin() + holder);
      index = dispatcher_.place_stream(others_, call.size());
      index += index >= holder ? 1 : 0;
    } else {
      index = least_busy(layout_.prefills, count_of(servers_));
    }
    send(call, index, Booking::Kind::kFetched);
    const double seconds = call.arrival.prompt_tokens * std::max(servers_[holder].hardware.transfer_seconds_per_token,
                                                                 servers_[index].hardware.transfer_seconds_per_token);
    // A CPU copies with the cores that it computes on.
    for (const int side : {holder, index}) {
      if (!servers_[side].hardware.capacity.on_gpu) servers_[side].copying_seconds += seconds / 2;
    }
    events_.push({now_ + kHandoverSeconds + seconds, index, &call});
  }

  static bool has_room(const Server& server, const Call& call) {
    const Capacity& capacity = server.hardware.capacity;
    const int sequences = count_of(server.streams) + server.prompts_held;
    return sequences == 0 ||
           (sequences < capacity.max_streams &&
            server.context + server.prompt_tokens_held + call.arrival.prompt_tokens <= capacity.cache_tokens);
  }

  static void add_stream(Server& server, Call& call, int steps) {
    server.streams.emplace(server.steps + steps, &call);
    server.context += call.arrival.prompt_tokens + call.arrival.reply_tokens - steps;
  }

  void begin_step(int index) {
    Server& server = servers_[index];
    if (server.is_stepping) return;
    while (!server.fetched.empty() && has_room(server, *server.fetched.front())) {
      Call& call = *server.starting.emplace_back(server.fetched.front());
      server.fetched.pop_front();
      add_stream(server, call, call.arrival.reply_tokens);
    }
    const int streams = count_of(server.streams);
    StepShape shape{.streams = static_cast<double>(streams), .context = static_cast<double>(server.context)};
    Pacer::Allowance allowance = streams > 0 ? server.pacer.allowance_beside_streams() : Pacer::Allowance();
    int budget = server.hardware.capacity.step_tokens - streams;
    chunks_.clear();
    for (Call* call : server.prompts) {
      if (budget <= 0 || (call->computed == 0 && !has_room(server, *call))) break;
      const int tokens = call->arrival.prompt_tokens;
      const int count = allowance.take({call->computed, std::min(tokens, call->computed + budget)});
      if (count == 0) break;
      if (call->computed == 0) {
        ++server.prompts_held;
        server.prompt_tokens_held += tokens;
      }
      chunks_.push_back({call->computed, call->computed + count});
      shape.add_chunk(call->computed, call->computed + count);
      budget -= count;
      call->computed += count;
      if (call->computed < tokens) break;
    }
    if (streams == 0 && chunks_.empty()) return;

    const double jitter = std::uniform_real_distribution(1 - kStepJitter, 1 + kStepJitter)(random_);
    const double seconds = server.hardware.costs.of(shape) * jitter + std::exchange(server.copying_seconds, 0);
    if (streams > 0) {
      // Without a prompt beside them, the Pacer does not count the streams.
      const auto position = static_cast<int>(server.context / streams);
      chunks_.insert(chunks_.end(), chunks_.empty() ? 1 : streams, {position, position + 1});
    }
    server.pacer.observe(chunks_, seconds);
    if (layout_.by_costs) server.meter.observe(shape, seconds);
    server.is_stepping = true;
    events_.push({now_ + seconds, index});
  }

  void end_step(int index) {
    Server& server = servers_[index];
    server.is_stepping = false;
    ++server.steps;
    server.context += count_of(server.streams);
    if (now_ >= server.next_report) {
      server.next_report = now_ + to_seconds(Options{}.health_interval);
      Capacity report = server.hardware.capacity;
      report.costs = server.meter.costs();
      server.ledger.set_capacity(report);
    }
    for (Call* call : server.starting) on_first_token(*call);
    server.starting.clear();
    while (!server.prompts.empty() &&
           server.prompts.front()->computed == server.prompts.front()->arrival.prompt_tokens) {
      Call& call = *server.prompts.front();
      server.prompts.pop_front();
      --server.prompts_held;
      server.prompt_tokens_held -= call.arrival.prompt_tokens;
      if (call.timing.was_split) {
        hand_over(call);
      } else {
        on_first_token(call);
        add_stream(server, call, call.arrival.reply_tokens - 1);
      }
    }
    while (!server.streams.empty() && server.streams.top().first <= server.steps) {
      Call& call = *server.streams.top().second;
      server.streams.pop();
      server.context -= call.arrival.prompt_tokens + call.arrival.reply_tokens;
      --server.requests;
      call.timing.token_gap =
          (now_ - call.arrival.time - call.timing.first_token) / std::max(call.arrival.reply_tokens - 1, 1);
      if (call.booking) call.booking->on_reply_complete();
      call.booking.reset();
    }
  }

  void on_first_token(Call& call) const {
    call.timing.first_token = now_ - call.arrival.time;
    if (call.booking && call.arrival.is_streamed) call.booking->on_token();
  }

  Layout layout_;
  double now_ = 0;
  Dispatcher dispatcher_;
  std::mt19937_64 random_;
  std::deque<Server> servers_;
  std::deque<Call> calls_;
  LeastFirst<Event> events_;
  std::vector<Candidate> everyone_;
  std::vector<Candidate> others_;
  std::vector<Range> chunks_;
  uint64_t choices_ = 0;
};

}  // namespace estafet::router::simulation
