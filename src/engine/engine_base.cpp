#include "engine/engine_base.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTickInterval = 20ms;

// Only leases and links have deadlines, so an engine with neither sleeps.
Duration longest_sleep(const Exchange& exchange) {
  if (exchange.outbox.has_mail()) return {};
  if (!exchange.idle()) return 2 * kTickInterval;
  return exchange.fetcher.has_links() ? Duration(1s) : Duration(1h);
}

}  // namespace

// Locks the core. On leaving it settles the core, and wakes the threads that may now have work.
class EngineBase::Change {
 public:
  enum class By : uint8_t { kOthers, kSteps, kTransfers, kTiers };

  explicit Change(EngineBase& engine, By by = By::kOthers) : engine_(engine), by_(by), lock_(engine.mutex_) {}
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  ~Change() {
    const bool may_step = engine_.core_.settle() || by_ == By::kOthers;
    const Exchange* exchange = engine_.exchange();
    if (by_ != By::kTransfers && exchange != nullptr && (!exchange->idle() || exchange->outbox.has_mail())) {
      engine_.transport_->wake();
    }
    if (by_ != By::kSteps) engine_.has_changed_ = true;
    lock_.unlock();
    if (may_step) engine_.on_possible_step();
  }

 private:
  EngineBase& engine_;
  By by_;
  std::unique_lock<std::mutex> lock_;
};

EngineBase::EngineBase(CacheLayout layout, const EngineOptions& options, EngineObserver& observer,
                       std::unique_ptr<Transport> transport, TimeSource now)
    : layout_(std::move(layout)),
      transport_(std::move(transport)),
      mask_maker_(options.start_mask_maker([this](SequenceId sequence, MadeMasks made) {
        const Change change(*this);
        core_.planner().on_masks(sequence, std::move(made));
      })),
      core_(
          options, layout_, [this](int pool, Range pages) { discard_or_fail(/*staged=*/false, pool, pages); },
          *mask_maker_, observer, std::move(now), transport_ ? transport_->endpoint() : Endpoint{}) {
  ESTAFET_CHECK(options.transfer.has_value() == (transport_ != nullptr));
  if (const PageGeometry staging = options.staging_geometry(); staging.pages > 0) {
    exchange()->holder.add_staging_pool(
        staging, [this](int pool, Range pages) { discard_or_fail(/*staged=*/true, pool, pages); });
  }
  if (!options.trace_file.empty()) trace_.emplace(options.trace_file, core_.now());
  if (!options.tiers) return;
  tier_runner_ = options.tiers->start_runner([this](const std::function<void()>& action) {
    const Change change(*this, Change::By::kTiers);
    action();
  });
  core_.open_tiers({*tier_runner_, [this]() -> CellAccess& { return cells(); }});
}

RequestId EngineBase::submit(Request request, OutputSink sink) {
  const Change change(*this);
  return core_.submit(std::move(request), std::move(sink));
}

void EngineBase::stop_choice(RequestId id, int choice) {
  const Change change(*this);
  core_.stop_choice(id, choice);
}

void EngineBase::abort(RequestId id) {
  const Change change(*this);
  core_.abort(id);
}

void EngineBase::decline(const FetchRequest& fetch) {
  const Change change(*this);
  if (transport_) exchange()->fetcher.release(fetch, core_.now());
}

void EngineBase::decline(const OfferRequest& offer) {
  const Change change(*this);
  if (transport_) exchange()->holder.withdraw(offer.lease, core_.now());
}

void EngineBase::reset_prefix_cache() {
  const Change change(*this);
  core_.reset_prefix_cache();
}

EngineStatus EngineBase::status() const {
  const std::scoped_lock lock(mutex_);
  return core_.status();
}

std::optional<Ticket> EngineBase::address() const { return core_.peers().address(); }

void EngineBase::fail_all(const std::string& reason) {
  const Change change(*this);
  core_.fail_all(reason);
}

void EngineBase::stop() {
  mask_maker_->close();
  if (tier_runner_) tier_runner_->close();
  const Change change(*this);
  stopping_ = true;
  if (transport_) transport_->wake();
}

// The pools are in the middle of a change, so a device's fault waits for the next step.
void EngineBase::discard_or_fail(bool staged, int pool, Range pages) {
  try {
    discard(staged, pool, pages);
  } catch (const Error&) {
    discard_fault_ = std::current_exception();
  }
}

std::optional<Step> EngineBase::take_step() {
  if (const Duration wait = core_.planner().time_for_masks(); wait > Duration{}) mask_maker_->wait(now() + wait);
  const Change change(*this, Change::By::kSteps);
  if (discard_fault_) std::rethrow_exception(discard_fault_);
  return stopping_ ? std::nullopt : core_.take_step();
}

StepMasks EngineBase::take_masks(const Step& step, Time deadline) {
  mask_maker_->wait(deadline);
  const std::scoped_lock lock(mutex_);
  return core_.planner().take_masks(step);
}

bool EngineBase::is_wanted(const Step& step) {
  if (!has_changed_.exchange(false)) return true;
  const std::scoped_lock lock(mutex_);
  return !stopping_ && core_.is_wanted(step);
}

void EngineBase::on_layer_computed(const Step& step, int layer) {
  const std::scoped_lock lock(mutex_);
  if (core_.peers().on_layer_computed(step, layer)) transport_->wake();
}

void EngineBase::finish_step(const Step& step, StepResult result, Time start, Time end) {
  if (trace_) trace_->record(step, start, result.layer_ends, end);
  const Change change(*this, Change::By::kSteps);
  if (!stopping_) core_.finish_step(step, std::move(result.entries), end - start);
}

bool EngineBase::pump() {
  empty_outbox();
  Duration sleep = move_parcels();
  bool stopping = false;
  {
    const std::scoped_lock lock(mutex_);
    stopping = stopping_;
    sleep = stopping ? Duration{} : std::min(sleep, longest_sleep(*exchange()));
  }
  if (stopping) empty_outbox();
  transport_->poll(*this, sleep);

  if (core_.now() - last_tick_ >= kTickInterval) {
    const Change change(*this, Change::By::kTransfers);
    last_tick_ = core_.now();
    core_.peers().tick();
  }
  return !stopping;
}

// Orders go first, so that a grant is seldom overtaken by its read.
void EngineBase::empty_outbox() {
  std::vector<CourierOrder> orders;
  std::vector<LinkCommand> commands;
  {
    const std::scoped_lock lock(mutex_);
    orders.swap(exchange()->outbox.orders);
    commands.swap(exchange()->outbox.commands);
  }
  for (CourierOrder& order : orders) give_order(std::move(order));
  for (auto& [link, action] : commands) {
    if (auto* message = std::get_if<wire::Message>(&action)) {
      transport_->send(link, wire::encode(std::move(*message)));
    } else if (const auto* endpoint = std::get_if<Endpoint>(&action)) {
      transport_->connect(link, *endpoint);
    } else {
      transport_->close(link);
      // The transport does not report this end, and a courier may be using the link.
      on_link_down(link, "this instance closed the link");
    }
  }
}

void EngineBase::on_report(const CourierReport& report) {
  const Change change(*this);
  exchange()->on_report(report, core_.now());
}

void EngineBase::on_heard_from(LinkId link) {
  const std::scoped_lock lock(mutex_);
  exchange()->fetcher.on_message(link, wire::Heartbeat{}, core_.now());
}

void EngineBase::on_link_up(LinkId link) {
  const Change change(*this, Change::By::kTransfers);
  if (Transport::is_incoming(link)) exchange()->holder.on_link_up(link);
}

void EngineBase::on_message(LinkId link, std::string_view header, std::span<const std::byte> /*payload*/) {
  const Change change(*this, Change::By::kTransfers);
  exchange()->receive(link, Transport::is_incoming(link), header, core_.now());
}

void EngineBase::on_link_down(LinkId link, const std::string& reason) {
  const Change change(*this, Change::By::kTransfers);
  exchange()->on_link_down(link, reason, core_.now());
}

}  // namespace estafet
