#include "cluster/rank_group.h"

#include <pthread.h>

#include <chrono>
#include <utility>

#include "base/error.h"

namespace estafet {
namespace {

constexpr Duration kPingInterval = std::chrono::seconds(1);
// Counted, not timed, so that a pause of the whole machine is no failure.
constexpr int kMaxUnansweredPings = 10;

}  // namespace

RankGroup::RankGroup(std::vector<Member> members) {
  for (Member& member : members) links_.emplace_back().member = std::move(member);
  for (int rank = 0; rank < count_of(links_); ++rank) {
    links_[rank].reader = std::jthread([this, rank] { read_from(rank); });
  }
}

std::vector<Endpoint> RankGroup::start(const std::vector<control::Start>& starts, Duration patience) {
  const Range all{0, count_of(links_)};
  for (int rank = 0; rank < all.end; ++rank) send({rank, rank + 1}, starts[rank]);
  std::vector<Endpoint> couriers;
  while (couriers.empty()) {
    control::Addresses addresses;
    for (int rank = 0; rank < all.end; ++rank) {
      const control::ToHead answer = await(rank, patience);
      if (const auto* own = std::get_if<control::Addresses>(&answer)) {
        addresses.bytes += own->bytes;
      } else {
        couriers.push_back(std::get<control::Started>(answer).courier);
      }
    }
    if (couriers.empty()) send(all, addresses);
  }
  ESTAFET_CHECK(couriers.size() == links_.size());
  return couriers;
}

void RankGroup::report_to(RankListener& listener) {
  const std::scoped_lock lock(mutex_);
  listener_ = &listener;
  if (end_reason_) listener.on_failure(*end_reason_);
  watchdog_ = std::jthread([this] { watch(); });
}

void RankGroup::disband() {
  end({});
  watchdog_ = {};
  for (WorkerLink& link : links_) link.reader = {};
}

void RankGroup::send_later(Range ranks, control::ToWorker message) {
  const std::string bytes = control::encode_for_worker(std::move(message));
  for (int rank = ranks.begin; rank < ranks.end; ++rank) links_[rank].member.connection->send_later(bytes);
}

void RankGroup::send(Range ranks, control::ToWorker message) {
  const std::string bytes = control::encode_for_worker(std::move(message));
  for (int rank = ranks.begin; rank < ranks.end; ++rank) links_[rank].member.connection->send(bytes);
}

control::ToHead RankGroup::await(int rank, std::optional<Duration> patience) {
  if (std::optional<control::ToHead> answer = links_[rank].answers.take(patience)) return std::move(*answer);
  end(links_[rank].member.name + " cannot reach the other ranks: let their hosts connect to each other on every port");
  const std::scoped_lock lock(mutex_);
  throw Error(ErrorKind::kUnavailable, end_reason_.value_or(""));
}

void RankGroup::end(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (end_reason_) return;
  end_reason_ = reason;
  ended_.close();
  const std::string farewell = control::encode_for_worker(control::Farewell{reason});
  for (WorkerLink& link : links_) {
    link.member.connection->offer(farewell);
    link.member.connection->close();
    link.answers.close();
  }
  if (listener_ != nullptr && !reason.empty()) listener_.load()->on_failure(reason);
}

void RankGroup::read_from(int rank) {
  pthread_setname_np(pthread_self(), "estafet-rank");
  WorkerLink& link = links_[rank];
  try {
    while (true) {
      control::ToHead message = control::decode_at_head(link.member.connection->receive());
      link.unanswered_pings = 0;
      if (auto* done = std::get_if<control::StepDone>(&message)) {
        listener_.load()->on_step_done(rank, std::move(done->results));
      } else if (const auto* report = std::get_if<CourierReport>(&message)) {
        listener_.load()->on_report(rank, *report);
      } else if (const auto* farewell = std::get_if<control::Farewell>(&message)) {
        end(fmt::format("{} has failed: {}", link.member.name, farewell->reason));
      } else if (!std::holds_alternative<control::Ping>(message)) {
        link.answers.put(std::move(message));
      }
    }
  } catch (const std::exception& error) {
    end(fmt::format("{} has died: {}", link.member.name, error.what()));
  }
}

// A closed connection shows a death at once. This finds a rank that is frozen, or whose host has gone.
void RankGroup::watch() {
  const std::string ping = control::encode_for_worker(control::Ping{});
  for (std::unique_lock lock(mutex_); !end_reason_; lock.lock()) {
    lock.unlock();
    ended_.take(kPingInterval);
    if (!listener_.load()->is_busy()) continue;
    for (WorkerLink& link : links_) {
      link.member.connection->offer(ping);
      if (++link.unanswered_pings <= kMaxUnansweredPings) continue;
      end(fmt::format("{} has not answered for {:g} s", link.member.name,
                      to_seconds(kPingInterval * kMaxUnansweredPings)));
    }
  }
}

}  // namespace estafet
