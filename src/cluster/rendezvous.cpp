#include "cluster/rendezvous.h"

#include <fmt/ranges.h>
#include <poll.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace estafet {
namespace {

constexpr int kCheckIntervalMilliseconds = 100;
constexpr Duration kReminderInterval = std::chrono::seconds(10);
constexpr Duration kLongestMessage = std::chrono::seconds(5);
constexpr size_t kMaxJoinBytes = size_t{1} << 20U;
constexpr size_t kMaxLoadedBytes = size_t{16} << 20U;
constexpr size_t kSpareCallers = 64;

std::string describe_differences(const control::Terms& head, const control::Terms& worker) {
  std::vector<std::string> differences;
  for (const auto& [name, value] : worker) {
    const auto ours = std::ranges::find(head, name, &control::Terms::value_type::first);
    if (ours != head.end() && ours->second == value) continue;
    differences.push_back(
        fmt::format("{} is {}, but {} on the head", name, value, ours == head.end() ? "not given" : ours->second));
  }
  return fmt::to_string(fmt::join(differences, "; "));
}

}  // namespace

Rendezvous::Rendezvous(RendezvousOptions options)
    : options_(std::move(options)),
      listener_(net::resolve_host(options_.endpoint.host).front(), options_.endpoint.port, "the port for workers",
                options_.port_setting),
      members_(options_.topology.ranks()) {}

std::vector<Member> Rendezvous::gather(const std::function<void()>& check) {
  deadline_ = Clock::now() + options_.patience;
  Time next_reminder = Clock::now() + kReminderInterval;
  while (!std::ranges::all_of(members_, [](const Member& member) { return member.loaded.has_value(); })) {
    check();
    const std::vector<int> missing = missing_ranks();
    if (!missing.empty() && Clock::now() > deadline_) {
      fail(ErrorKind::kUnavailable,
           "{} did not join {} within {:g} s: start the missing hosts, or raise --distributed-timeout-seconds{}",
           describe_ranks(missing), endpoint().to_string(), to_seconds(options_.patience), last_refusal_);
    }
    if (!missing.empty() && Clock::now() > next_reminder) {
      next_reminder = Clock::now() + kReminderInterval;
      log_info("Still waiting for {}", describe_ranks(missing));
    }
    serve_whoever_is_ready();
    compare_weights();
  }
  return std::move(members_);
}

void Rendezvous::serve_whoever_is_ready() {
  std::vector<pollfd> descriptors{{.fd = listener_.descriptor(), .events = POLLIN}};
  for (const Member& member : members_) {
    descriptors.push_back({.fd = member.connection ? member.connection->descriptor() : -1, .events = POLLIN});
  }
  for (const auto& caller : callers_) descriptors.push_back({.fd = caller->descriptor(), .events = POLLIN});
  if (poll(descriptors.data(), descriptors.size(), kCheckIntervalMilliseconds) <= 0) return;

  auto ready = descriptors.begin();
  for (Member& member : members_) {
    if ((++ready)->revents != 0) hear_from(member);
    while (member.connection && member.connection->has_buffered_input()) hear_from(member);
  }
  for (auto& caller : callers_) {
    if ((++ready)->revents != 0) admit(std::move(caller));
  }
  callers_.remove(nullptr);
  if (std::optional<net::SideListener::Caller> caller = listener_.accept()) {
    callers_.push_back(std::make_unique<net::ControlConnection>(std::move(caller->socket)));
    if (callers_.size() > members_.size() + kSpareCallers) callers_.pop_front();
  }
}

void Rendezvous::admit(std::unique_ptr<net::ControlConnection> caller) {
  control::Join join;
  try {
    caller->shake_hands(net::Role::kCallee, options_.secret, kLongestMessage);
    join = std::get<control::Join>(control::decode_at_head(caller->receive(kMaxJoinBytes, kLongestMessage)));
  } catch (const std::exception& error) {
    return warn_of_stranger(error.what());
  }
  Member member{.connection = std::move(caller), .name = fmt::format("rank {} on {}", join.rank, join.address)};
  if (const std::string differences = describe_differences(options_.terms, join.terms); !differences.empty()) {
    send_away(member, differences);
  } else if (join.rank < 0 || join.rank >= count_of(members_) || members_[join.rank].connection) {
    send_away(member, "that rank is taken; give each host its own --node-rank or --data-parallel-start-rank");
  } else {
    member.name = fmt::format("{} on {}", options_.topology.describe(join.rank), join.address);
    member.connection->send(control::encode_for_worker(control::Welcome{}));
    members_[join.rank] = std::move(member);
  }
}

// Anyone who can reach the port can cause these, so only some are logged.
void Rendezvous::warn_of_stranger(const std::string& reason) {
  if (Clock::now() < warn_after_) return;
  warn_after_ = Clock::now() + kReminderInterval;
  log_warning("Turned a caller away from the port for workers: {}", reason);
}

void Rendezvous::hear_from(Member& member) {
  try {
    control::ToHead message = control::decode_at_head(member.connection->receive(kMaxLoadedBytes, kLongestMessage));
    if (const auto* farewell = std::get_if<control::Farewell>(&message)) {
      throw Error(ErrorKind::kUnavailable, farewell->reason);
    }
    member.loaded = std::get<control::Loaded>(std::move(message));
  } catch (const std::exception& error) {
    log_warning("{} left during start-up: {}", member.name, error.what());
    member = {};
    deadline_ = Clock::now() + options_.patience;
  }
}

// Rank 0 sets the standard.
void Rendezvous::compare_weights() {
  if (!members_.front().loaded) return;
  const control::Loaded& first = *members_.front().loaded;
  for (Member& member : members_) {
    if (!member.loaded) continue;
    if (member.loaded->identity != first.identity) {
      send_away(member, fmt::format("it has other weights or another config.json: their digest is {:.16}, but {:.16} "
                                    "on rank 0",
                                    member.loaded->identity, first.identity));
    } else if (member.loaded->tower_identity != first.tower_identity) {
      send_away(member,
                "its vision tower differs from rank 0's; give all hosts the same files and --language-model-only");
    } else if (member.loaded->arithmetic != first.arithmetic) {
      send_away(member, fmt::format("it computes with {}, but rank 0 with {}; cap both with ESTAFET_CPU_ISA",
                                    member.loaded->arithmetic, first.arithmetic));
    }
  }
}

void Rendezvous::send_away(Member& member, const std::string& reason) {
  const std::string refusal = fmt::format("{} is refused: {}", member.name, reason);
  log_warning("{}", refusal);
  last_refusal_ = ". " + refusal;
  member.connection->send(control::encode_for_worker(control::Farewell{refusal}));
  if (member.loaded) deadline_ = Clock::now() + options_.patience;
  member = {};
}

std::vector<int> Rendezvous::missing_ranks() const {
  std::vector<int> missing;
  for (int rank = 0; rank < count_of(members_); ++rank) {
    if (!members_[rank].connection) missing.push_back(rank);
  }
  return missing;
}

}  // namespace estafet
