#pragma once

#include <functional>
#include <list>
#include <span>
#include <vector>

#include "router/roles/policy.h"

// The books that the policy reads. Nothing here does I/O, so the simulator runs it as the router does.
namespace estafet::router {

// What one instance has been sent. The router sees nothing of an unstreamed reply before its end, so progress is
// reckoned from the instance's costs, and corrected by whatever is seen.
class Ledger {
 public:
  explicit Ledger(Role role) : state_{.role = role, .present_role = role == Role::kAny ? Role::kDecode : role} {}

  Role present_role() const { return state_.present_role; }
  const Capacity& capacity() const { return state_.capacity; }
  void set_capacity(const Capacity& capacity) { state_.capacity = capacity; }

 private:
  friend class Booking;
  friend class Dispatcher;

  struct Entry {
    PromptWork work;
    double left = 1;  // the share of it
    double streams = 0;
    double context = 0;
    bool is_watched = false;  // so the end of its prompt will be seen
    bool is_running = false;
    double first_step = 0;
  };
  using Entries = std::list<Entry>;

  void advance(double now, double reply_tokens);
  void compute(Entry& entry, double share);
  void start(Entries::iterator entry);
  void close(Entries::iterator entry);

  InstanceState state_;
  Entries waiting_;  // in the order in which the instance computes them
  Entries running_;
  double time_ = 0;
  double steps_ = 0;
};

struct Candidate {
  Ledger* ledger = nullptr;
  int cached_tokens = 0;
};

// Places the requests of one model, and keeps what it learns of them.
class Dispatcher {
 public:
  // `now` gives seconds.
  Dispatcher(const Options& options, std::function<double()> now);

  // See the policy's functions. `candidates` is not empty. Roles are reviewed only if it has all the model's instances.
  Placement place_request(std::span<const Candidate> candidates, const RequestSize& request, bool has_all);
  int place_stream(std::span<const Candidate> candidates, const RequestSize& request);

 private:
  friend class Booking;

  Situation survey(std::span<const Candidate> candidates);
  void advance(Ledger& ledger) const { ledger.advance(now_(), reply_tokens_); }

  Targets targets_;
  int split_threshold_;
  std::function<double()> now_;
  std::vector<InstanceState> states_;
  int placed_since_review_ = 0;
  double time_ = 0;
  // These four fade with time.
  double peak_tokens_per_second_ = 0;
  PromptWork recent_prompts_;
  double transferred_tokens_ = 0;
  double transfer_seconds_ = 0;
  double reply_tokens_ = 128;
  double replies_ = 0;
};

// One leg's entry in its instance's ledger, for as long as it lives.
class Booking {
 public:
  enum class Kind : uint8_t {
    kPrompt,  // for another instance
    kWhole,
    kFetched,  // the prompt is ready elsewhere
    kPushed,   // it is being computed elsewhere
  };

  Booking(Dispatcher& dispatcher, Candidate instance, Kind kind, const RequestSize& request, bool is_streamed);
  Booking(const Booking&) = delete;
  Booking& operator=(const Booking&) = delete;
  ~Booking();

  // Only the first call counts.
  void on_token();
  void on_reply_complete();

 private:
  Dispatcher& dispatcher_;
  Ledger& ledger_;
  Ledger::Entries::iterator entry_;
  double start_;
  int fetched_tokens_ = 0;
  bool has_token_ = false;
};

}  // namespace estafet::router
